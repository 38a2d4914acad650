"""t2t-decoder: outputs and scores from a trained run."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from t2t_lite.bin.cli import Command, Flag, Flags
from t2t_lite.bin.run_flags import ENGINE_FLAG, RUN_FLAGS, open_run_from_flags
from t2t_lite.inference.options import DecodeOptions, OutputOptions, parse_decode_hparams
from t2t_lite.utils.errors import UserError

if TYPE_CHECKING:
    from t2t_lite.inference.loading import LoadedRun
    from t2t_lite.inference.predictor import Predictor

logger = logging.getLogger(__name__)

_FOR_TEXT_ONLY = (
    *("decode_interactive", "score_file", "decode_reference", "keep_timestamp", "decode_shards"),
    *("plot_attention", "plot_ponder"),
)

COMMAND = Command(
    "t2t-decoder",
    "Decodes a file, typed lines or, with neither, the dev split. It also scores pairs.",
    [
        *RUN_FLAGS,
        ENGINE_FLAG,
        Flag(
            "decode_from_file",
            None,
            "A text file with one input a line; or pictures, a folder or a pattern.",
            takes_urls=True,
        ),
        Flag(
            "decode_to_file",
            None,
            "Where outputs go; a name that ends in .jsonl gets JSON Lines with scores. "
            "Without it, FILE.MODEL.HPARAMS.PROBLEM.beamB.alphaA.decodes. "
            "For output pictures and GIFs, a folder.",
            takes_urls=True,
        ),
        Flag(
            "decode_hparams",
            "",
            "name=value,... of: beam_size (4), alpha (0.6), extra_length (100), n_best, "
            "temperature, top_k, top_p, seed, max_input_size, batch_size, return_beams, "
            "write_beam_scores, num_samples.",
        ),
        Flag("decode_interactive", False, "Decode lines from the keyboard or a pipe."),
        Flag(
            "score_file", None, "Lines of `input TAB target` to write the loss of.", takes_urls=True
        ),
        Flag("eval_use_test_set", False, "Decode the test split instead of dev."),
        Flag("decode_reference", None, "Right outputs, to print BLEU against.", takes_urls=True),
        Flag("encoding", None, "The input file's encoding, if it is not UTF-8."),
        Flag("random_seed", None, "Makes sampling repeatable.", kind=int, minimum=0),
        Flag("plot_attention", None, "A .png, .svg or .pdf of the first line.", takes_urls=True),
        Flag("plot_ponder", None, "The same for an adaptive model's ponder time.", takes_urls=True),
        Flag("keep_timestamp", False, "Give the output file the checkpoint's time."),
        Flag("decode_shards", 1, "Decoders at work; files then end in --worker_id.", minimum=1),
        Flag("worker_id", 0, "Which of --decode_shards this is, from 0.", minimum=0),
    ],
    example="t2t-decoder --output_dir=run --decode_from_file=test.en --decode_to_file=test.de",
)


def run(flags: Flags) -> None:
    options, output = _options(flags)
    _check_flags(flags, output)
    loaded = open_run_from_flags(flags)
    if not loaded.reads_text:
        _decode_pictures(flags, loaded, options, output)
        return
    reads_lines = flags.decode_from_file or flags.decode_interactive or flags.score_file
    if reads_lines and output.num_samples > 0:
        logger.warning("num_samples limits a data set's split only; all of the input is decoded.")

    from t2t_lite.inference import interactive, text_files

    predictor = loaded.predictor()
    target = output.decode_to_file
    if flags.decode_interactive:
        interactive.decode_interactively(predictor, options, output)
        return
    if flags.score_file:
        count = text_files.score_file(predictor, flags.score_file, target, flags.encoding)
    elif flags.decode_from_file:
        source = _sharded(flags.decode_from_file, output)
        target = _sharded(target, output) if target else _decodes_name(source, loaded, options)
        _plot_first_line(flags, predictor, source, options)
        count = text_files.decode_file(predictor, source, target, options, output, flags.encoding)
    else:
        from t2t_lite.inference import split_decoding  # It needs TensorFlow.

        data_dir = flags.data_dir or loaded.description.data_dir
        if not data_dir:
            raise UserError("Give --decode_from_file, --decode_interactive, or a --data_dir.")
        split = "test" if flags.eval_use_test_set else "eval"
        output = dataclasses.replace(output, log_results=output.log_results or not target)
        base = _sharded(target or split.replace("eval", "dev"), output)
        target = base if base.endswith(".jsonl") else _decodes_name(base, loaded, options)
        count = split_decoding.decode_split(loaded, data_dir, split, target, options, output)
    logger.info(f"Wrote {count:,} lines to {target}, from {loaded.checkpoint.name}.")
    if flags.keep_timestamp:
        written = os.path.getmtime(f"{loaded.checkpoint}.index")
        os.utime(target, (written, written))
    if output.decode_reference:
        _print_bleu(target, output.decode_reference, flags.encoding)


def _decode_pictures(
    flags: Flags, loaded: "LoadedRun", options: dict[str, Any], output: OutputOptions
) -> None:
    from t2t_lite.inference import picture_decoding

    for name in _FOR_TEXT_ONLY:
        if name in flags.given and getattr(flags, name):
            raise UserError(f"--{name} is for models of text. Leave it out.")
    if idle := sorted(options.keys() - {"n_best", "extra_length"}):
        logger.info(f"These decode_hparams have no effect on pictures: {', '.join(idle)}.")
    request = picture_decoding.Request(
        flags.decode_from_file,
        output.decode_to_file,
        flags.data_dir,
        "test" if flags.eval_use_test_set else "eval",
        output.num_samples if output.num_samples > 0 else None,
        options,
    )
    picture_decoding.decode(loaded, request)


def _options(flags: Flags) -> tuple[dict[str, Any], OutputOptions]:
    options, output = parse_decode_hparams(flags.decode_hparams)
    if flags.random_seed is not None:
        options.setdefault("seed", flags.random_seed)
    if flags.decode_shards > 1:
        output = dataclasses.replace(output, shards=flags.decode_shards, shard_id=flags.worker_id)
    return options, dataclasses.replace(
        output,
        decode_to_file=flags.decode_to_file or output.decode_to_file,
        decode_reference=flags.decode_reference or output.decode_reference,
    )


def _check_flags(flags: Flags, output: OutputOptions) -> None:
    """Everything that can be refused before the slow import of TensorFlow."""
    modes = [
        m for m in ("decode_interactive", "score_file", "decode_from_file") if getattr(flags, m)
    ]
    if len(modes) > 1:
        raise UserError(f"--{modes[0]} and --{modes[1]} exclude each other. Keep one.")
    if flags.score_file and not output.decode_to_file:
        raise UserError("--score_file needs --decode_to_file, for the scores.")
    if flags.decode_interactive and output.decode_to_file:
        logger.warning("--decode_interactive prints its outputs; --decode_to_file is not written.")
    if (flags.plot_attention or flags.plot_ponder) and not flags.decode_from_file:
        raise UserError("A plot shows the first line of --decode_from_file, so give that too.")
    if not 0 <= output.shard_id < output.shards:
        raise UserError(f"--worker_id must be under --decode_shards, which is {output.shards}.")
    source = flags.decode_from_file and _sharded(flags.decode_from_file, output)
    for path in filter(None, [source, flags.score_file, output.decode_reference]):
        names_several = path == source and any(mark in path for mark in ",*?")  # Pictures may.
        if "://" not in path and not (os.path.exists(path) or names_several):
            raise UserError(f"There is no file {path}. Check the path.")
        target = output.decode_to_file
        if os.path.isfile(target) and os.path.isfile(path) and os.path.samefile(path, target):
            raise UserError(f"--decode_to_file would overwrite {path}. Choose another name.")


def _sharded(path: str, output: OutputOptions) -> str:
    return f"{path}{output.shard_id:03d}" if output.shards > 1 else path


def _decodes_name(base: str, loaded: "LoadedRun", options: dict[str, Any]) -> str:
    settings, names = DecodeOptions().updated(**options), loaded.description
    ending = f"beam{settings.beam_size}.alpha{settings.alpha}.decodes"
    if ending in base:
        return base
    return f"{base}.{names.model}.{names.hparams_set}.{names.problem}.{ending}"


def _plot_first_line(
    flags: Flags, predictor: "Predictor", source: str, options: dict[str, Any]
) -> None:
    if not (flags.plot_attention or flags.plot_ponder):
        return
    from t2t_lite.inference import insight
    from t2t_lite.readers.text_lines import read_lines

    line = next(filter(None, map(str.strip, read_lines(source, flags.encoding))), None)
    if line is None:
        raise UserError(f"{source} has no line to plot.")
    if flags.plot_attention:
        insight.plot_attention(predictor.attention(line, **options), flags.plot_attention)
    if flags.plot_ponder:
        insight.plot_ponder(predictor.ponder(line, **options), flags.plot_ponder)


def _print_bleu(decodes: str, reference: str, encoding: str | None) -> None:
    from t2t_lite.evaluation.text_scores import sacre_score
    from t2t_lite.readers.text_lines import read_lines

    if decodes.endswith(".jsonl"):
        raise UserError(f"{decodes} is written, but --decode_reference scores only plain lines.")
    hypotheses = [line.partition("\t")[0] for line in read_lines(decodes, "utf-8")]
    references = list(read_lines(reference, encoding))
    if len(hypotheses) != len(references) or not references:
        raise UserError(
            f"{decodes} is written, with {len(hypotheses)} lines, but {reference} has "
            f"{len(references)}. BLEU needs one reference for each."
        )
    score, signature = sacre_score(hypotheses, references)
    print(f"sacreBLEU = {score:.2f} ({signature})")


def main(argv: Sequence[str] | None = None) -> None:
    COMMAND.main(run, argv)
