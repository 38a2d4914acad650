"""What t2t-decoder writes for models of pictures: labels, a page of outputs, or rollouts."""

import dataclasses
import html
import itertools
import json
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from t2t_lite.data_generators import picture_examples
from t2t_lite.inference.loading import LoadedRun
from t2t_lite.inference.picture_predictors import Labeller, Painter, WorldModel
from t2t_lite.inference.text_files import on_one_line
from t2t_lite.readers import pictures
from t2t_lite.readers.text_lines import read_lines
from t2t_lite.utils import files, registry
from t2t_lite.utils.console import printable
from t2t_lite.utils.errors import UserError

logger = logging.getLogger(__name__)

_LABELS_SHOWN = 3
_DEFAULT_EPISODES = 3
_OPENING_FRAMES = 24  # Games open with a pause, whose end no frame foretells.
_PAGE_START = """<!doctype html>
<meta charset="utf-8"><title>Decoded pictures</title>
<style>body { font: 15px system-ui, sans-serif } img { width: 256px; display: block }</style>
<table>
"""


@dataclasses.dataclass(frozen=True)
class Request:
    source: str | None
    """Pictures; if None, the examples of `split`."""
    target: str
    data_dir: str | None
    split: str
    limit: int | None
    options: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class _Item:
    name: str
    inputs: Any
    targets: Any = None


def decode(run: LoadedRun, request: Request) -> None:
    predictor = run.predictor()
    if isinstance(predictor, WorldModel):
        if request.source:
            raise UserError("A world model decodes stored episodes. Leave --decode_from_file out.")
        _write_rollouts(run, predictor, request)
        return
    items = _from_files(request.source) if request.source else _from_split(run, request)
    write = _write_labels if isinstance(predictor, Labeller) else _write_pictures
    write(predictor, itertools.islice(items, request.limit), request)


def _from_files(source: str) -> Iterator[_Item]:
    """A picture, a folder, patterns between commas, or as in T2T a text file of paths."""
    for pattern in [source] if os.path.exists(source) else source.split(","):
        if not (matches := files.glob(os.path.expanduser(pattern))):
            raise UserError(f"There is no file {pattern}. Check the path.")
        for path in matches:
            if os.path.isdir(path):
                paths, others = pictures.list_files(path)
                if not paths:
                    raise UserError(f"{path} holds no picture ({', '.join(pictures.EXTENSIONS)}).")
                if others:
                    logger.warning(
                        f"{len(others):,} file(s) are not pictures, such as {others[0]}."
                    )
            elif path.lower().endswith((".txt", ".lst")):
                paths = list(filter(None, map(str.strip, read_lines(path))))
            else:
                paths = [path]
            yield from (_Item(each, each) for each in paths)


def _stored(run: LoadedRun, request: Request) -> tuple[Any, list[str]]:
    if not (data_dir := request.data_dir or run.description.data_dir):
        raise UserError("Give --decode_from_file, or a --data_dir.")
    problem = registry.problem(run.description.problem)
    if not (paths := problem.split_files(data_dir, request.split)):
        raise UserError(f"The problem {problem.name} has no {request.split} split in {data_dir}.")
    problem.get_feature_encoders(data_dir)
    return problem, paths


def _from_split(run: LoadedRun, request: Request) -> Iterator[_Item]:
    examples = picture_examples.examples(*_stored(run, request))
    for number, example in enumerate(examples, 1):
        yield _Item(f"example {number}", example["inputs"], example["targets"])


def _label_line(
    predictor: Labeller, item: _Item, chances: dict[str, float], request: Request
) -> str:
    best = list(chances.items())[: request.options.get("n_best", _LABELS_SHOWN)]
    known = (
        {}
        if item.targets is None
        else {"target": predictor.encoders["targets"].decode(item.targets)}
    )
    if request.target.endswith(".jsonl"):
        outputs = [{"label": label, "probability": chance} for label, chance in best]
        return json.dumps({"input": item.name, "outputs": outputs, **known})
    cells = [item.name, *(cell for label, chance in best for cell in (label, f"{chance:.4f}"))]
    cells += [f"target: {label}" for label in known.values()]
    # A file's name may hold bytes that are not text.
    return "\t".join(map(on_one_line, cells)).encode(errors="backslashreplace").decode()


def _write_labels(predictor: Labeller, items: Iterable[_Item], request: Request) -> None:
    named, read = itertools.tee(items)
    results = zip(named, predictor.probabilities(item.inputs for item in read), strict=True)
    lines = (_label_line(predictor, item, chances, request) for item, chances in results)
    if not request.target:
        for line in lines:
            print(printable(line))
        return
    with files.atomic_write(request.target) as stream:
        stream.writelines(f"{line}\n" for line in lines)
    logger.info(f"Wrote the labels to {request.target}.")


def _write_pictures(predictor: Painter, items: Iterable[_Item], request: Request) -> None:
    folder, rows = Path(request.target or "decodes"), []
    for number, item in enumerate(items, 1):
        source = predictor.read(item.inputs)
        shown = {"input": source, "output": predictor.predict(source), "target": item.targets}
        cells = [html.escape(item.name.encode(errors="replace").decode())]
        for role, image in shown.items():
            if image is not None:
                name = f"{number:05d}.{role}.png"
                files.write_bytes(folder / name, pictures.to_png(image))
                cells.append(f'<img src="{name}" alt="{role}" loading="lazy">')
        rows.append("".join(f"<td>{cell}</td>" for cell in cells))
    titles = ["", "Input", "Output"] + ["Target"] * (not request.source)
    heading = "".join(f"<th>{title}</th>" for title in titles)
    with files.atomic_write(folder / "index.html") as stream:
        stream.writelines(
            [_PAGE_START, *(f"<tr>{row}</tr>\n" for row in [heading, *rows]), "</table>\n"]
        )
    logger.info(f"Wrote {len(rows):,} pictures to {folder}; {folder / 'index.html'} shows them.")


def _write_rollouts(run: LoadedRun, predictor: WorldModel, request: Request) -> None:
    folder, context = Path(request.target or "decodes"), predictor.context
    length = context + max(1, request.options.get("extra_length", 100))
    episodes = picture_examples.episodes(
        _stored(run, request)[1], predictor.model.channels, _OPENING_FRAMES + length
    )
    long_enough = ((f[-length:], a[-length:]) for f, a in episodes if len(f) > context)
    number = 0
    for number, (real, actions) in enumerate(
        itertools.islice(long_enough, request.limit or _DEFAULT_EPISODES), 1
    ):
        imagined = [*real[:context], *predictor.predict(real[:context], actions[:-1])[0]]
        gap = np.full_like(real[0][:, :2], 255)
        frames = [np.concatenate([a, gap, b], 1) for a, b in zip(real, imagined, strict=True)]
        pictures.write_gif(frames, str(folder / f"rollout-{number}.gif"))
    if not number:
        raise UserError(f"No episode of the {request.split} split has over {context} frames.")
    logger.info(f"Wrote {number} GIF(s) to {folder}: the real game left, the model's right.")
