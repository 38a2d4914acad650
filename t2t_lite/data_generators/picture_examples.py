"""Stored pictures and episodes, read back for a person to look at."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from t2t_lite.readers import pictures
from t2t_lite.records import example, tfrecord
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import ModalityType, TaskSpec

_GRID_SIZE = 24
_GIF_FRAMES = 300
_STORED_NAMES = {"inputs": "image/encoded", "targets": "target/encoded"}


def shows_pictures(spec: TaskSpec) -> bool:
    kinds = (ModalityType.IMAGE, ModalityType.VIDEO)
    return any(feature.modality in kinds for feature in spec.features.values())


def _records(paths: Sequence[str]) -> Iterator[dict[str, list[Any]]]:
    return (example.parse_example(r) for path in paths for r in tfrecord.read_records(path))


def examples(problem: Any, paths: Sequence[str]) -> Iterator[dict[str, Any]]:
    """`inputs` and `targets` as stored: pixels, or a list that holds the class."""
    channels = getattr(problem, "num_channels", None)
    for record in _records(paths):
        found: dict[str, Any] = {
            name: pictures.read(record[stored][0], channels or 3)
            for name, stored in _STORED_NAMES.items()
            if stored in record
        }
        if not found:
            raise UserError(
                f"{problem.name} stores no pictures. Use predict in Python, or t2t-eval."
            )
        yield problem.oriented({"targets": record.get("image/class/label"), **found})


def episodes(
    paths: Sequence[str], channels: int, most_frames: int
) -> Iterator[tuple[list[np.ndarray], list[int]]]:
    """The first frames of each, with the actions taken at them."""
    numbered = enumerate(_records(paths))
    for _, run in itertools.groupby(numbered, lambda pair: pair[0] - pair[1]["frame_number"][0]):
        records = [record for _, record in itertools.islice(run, most_frames)]
        frames = [pictures.read(record["image/encoded"][0], channels) for record in records]
        yield frames, [record["action"][0] for record in records]


def draw(problem: Any, paths: Sequence[str], spec: TaskSpec, path: str) -> str:
    """A grid of examples, or a GIF of an episode. Returns which it was."""
    if spec.features["inputs"].modality == ModalityType.VIDEO:
        if not path.lower().endswith(".gif"):
            raise UserError(f"An episode is drawn as a GIF, so end the name {path} with .gif.")
        channels = spec.features["inputs"].shape[-1] or 3
        pictures.write_gif(next(episodes(paths, channels, _GIF_FRAMES))[0], path)
        return "an episode"
    from matplotlib.figure import Figure

    if (kind := path.rpartition(".")[2].lower()) not in ("png", "svg", "pdf"):
        raise UserError(f"Cannot draw {path}. End the name with .png, .svg or .pdf.")
    is_paired = spec.features["targets"].modality == ModalityType.IMAGE
    columns = 3 if is_paired else 6
    chosen = list(itertools.islice(examples(problem, paths), _GRID_SIZE // (1 + is_paired)))
    rows = -(-len(chosen) // columns)
    figure = Figure((9, 1.7 * rows), layout="constrained")
    for number, each in enumerate(chosen, 1):
        axes = figure.add_subplot(rows, columns, number)
        image = (
            np.concatenate([each["inputs"], each["targets"]], 1) if is_paired else each["inputs"]
        )
        axes.imshow(np.broadcast_to(image, (*image.shape[:2], 3)))
        title = (
            "input, target"
            if is_paired
            else problem.get_feature_encoders()["targets"].decode(each["targets"])
        )
        axes.set_title(str(title)[:24], fontsize=9, parse_math=False)
        axes.set_axis_off()
    with files.atomic_write(path, "wb") as stream:
        figure.savefig(stream, format=kind, dpi=100)
    return f"{len(chosen)} examples"
