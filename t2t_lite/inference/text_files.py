"""Decoding and scoring whole files: one line out for each line in."""

import collections
import itertools
import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Any

from t2t_lite.inference.options import OutputOptions
from t2t_lite.inference.predictor import Hypothesis, Predictor
from t2t_lite.readers.text_lines import read_lines
from t2t_lite.utils import console, files
from t2t_lite.utils.errors import UserError

logger = logging.getLogger(__name__)

# Whatever some reader takes for the end of a line or of a column.
_BREAKS = re.compile("[\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]")
_LINES_SCORED_TOGETHER = 4096


def on_one_line(text: str) -> str:
    return _BREAKS.sub(" ", text)


def formatted(found: Sequence[Hypothesis], output: OutputOptions) -> str:
    """T2T's form: the outputs, each followed by its score if asked for, with tabs between."""
    if not found[0].ids:
        return ""
    cells = []
    for hypothesis in found:
        text = " ".join(map(str, hypothesis.ids)) if output.identity_output else hypothesis.text
        cells.append(on_one_line(text).replace(output.delimiter, " "))
        if output.write_beam_scores:
            cells.append(f"{hypothesis.score:.2f}")
    return "\t".join(cells)


def write_decodes(
    results: Iterable[tuple[str, list[Hypothesis]]],
    target: files.PathLike,
    output: OutputOptions,
    total: int | None = None,
) -> int:
    """Writes (input, outputs) pairs. A target named `*.jsonl` gets them as exact JSON Lines."""
    count = flattened = 0
    with ExitStack() as stack:
        stream: IO[str] = stack.enter_context(files.atomic_write(target))
        advance = stack.enter_context(console.progress("Decoding", total))
        for count, (text, found) in enumerate(results, 1):
            if str(target).endswith(".jsonl"):
                outputs = [{"text": h.text, "score": h.score} for h in found if h.ids]
                line = json.dumps({"input": text, "outputs": outputs}, ensure_ascii=False)
                stream.write(_BREAKS.sub(lambda match: f"\\u{ord(match[0]):04x}", line) + "\n")
            else:
                flattened += any(_BREAKS.search(hypothesis.text) for hypothesis in found)
                stream.write(formatted(found, output) + output.delimiter)
            if output.log_results:
                logger.info(f"{on_one_line(text)}\n  -> {formatted(found, output)}")
            advance(count)
    if flattened:
        logger.warning(
            f"Line breaks or tabs in {flattened:,} outputs were written as spaces. "
            "To keep them, decode to a file whose name ends in .jsonl."
        )
    return count


def decode_file(
    predictor: Predictor,
    source: files.PathLike,
    target: files.PathLike,
    options: dict[str, Any],
    output: OutputOptions,
    encoding: str | None = None,
) -> int:
    """Returns the number of lines. `target` appears only when it is whole."""
    waiting: collections.deque[str] = collections.deque()

    def texts() -> Iterator[str]:
        for record in _records(read_lines(source, encoding), output.delimiter):
            waiting.append(record)
            # Spaces at the end of a prompt tell a language model where it stands.
            yield record.strip() if predictor.model.spec.has_inputs else record

    results = ((waiting.popleft(), found) for found in predictor.hypotheses(texts(), **options))
    return write_decodes(results, target, output)


def score_file(
    predictor: Predictor,
    source: files.PathLike,
    target: files.PathLike,
    encoding: str | None = None,
) -> int:
    """For each line `input TAB target`, writes T2T's figure: the mean loss of its target ids."""
    spec, count = predictor.model.spec, 0
    numbered = enumerate(read_lines(source, encoding), 1)
    with files.atomic_write(target) as stream:
        while part := list(itertools.islice(numbered, _LINES_SCORED_TOGETHER)):
            pairs = {
                number: _encoded_pair(predictor, line, source, number)
                for number, line in part
                if line.strip()
            }
            scores = dict(zip(pairs, predictor.score_ids(list(pairs.values())), strict=True))
            for number, _ in part:
                if number in pairs:
                    loss = -scores[number] * spec.loss_multiplier / len(pairs[number][1])
                    stream.write(f"{loss:.6f}")
                stream.write("\n")
            count += len(part)
    return count


def _encoded_pair(
    predictor: Predictor, line: str, source: files.PathLike, number: int
) -> tuple[list[int], list[int]]:
    cells = [cell.strip() for cell in line.split("\t")]
    if len(cells) == 1 and not predictor.model.spec.has_inputs:
        cells.insert(0, "")
    if len(cells) != 2:
        raise UserError(
            f"{source}, line {number}: there are {len(cells) - 1} tabs. "
            "Write each line as the input, one tab, then the target."
        )
    try:
        return predictor.encode_pair(cells[0], cells[1], number)
    except UserError as error:
        raise UserError(f"{source}: {error}") from error


def _records(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    if delimiter == "\n":
        yield from lines
    elif text := "\n".join(lines):
        yield from text.removesuffix(delimiter).split(delimiter)
