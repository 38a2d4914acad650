"""What a model attended to and how long it pondered, as labelled arrays and as plots."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from t2t_lite.utils import files
from t2t_lite.utils.console import printable
from t2t_lite.utils.errors import UserError

_MOST_LABELS = 80  # More than this cannot be read, and takes long to draw.
_TITLES = {
    "encoder_self": "Encoder to itself",
    "decoder_self": "Decoder to itself",
    "cross": "Decoder to encoder",
}


class Attention(NamedTuple):
    weights: np.ndarray  # [layers, heads, queries, keys]
    queries: list[str]
    """In a decoder, each position is labelled with the token that it predicts."""
    keys: list[str]
    """Each is labelled with the token that it holds."""


class Ponder(NamedTuple):
    steps: np.ndarray  # [positions]
    tokens: list[str]


def plot_attention(maps: Mapping[str, Attention], path: files.PathLike) -> None:
    """A row for each kind of attention and a column for each layer, with the heads averaged."""
    if not maps:
        raise UserError("This model has no attention to plot.")
    columns = max(len(attention.weights) for attention in maps.values())
    longest = max(len(attention.keys) for attention in maps.values())
    side = min(2.5 + 0.16 * longest, 48 / columns, 14)
    figure = _figure(side * columns, side * len(maps))
    for row, (name, attention) in enumerate(maps.items()):
        for layer, weights in enumerate(attention.weights):
            axes = figure.add_subplot(len(maps), columns, row * columns + layer + 1)
            axes.imshow(weights.mean(0), vmin=0, cmap="Blues", aspect="auto")
            axes.set_title(f"{_TITLES.get(name, name)}, layer {layer + 1}", fontsize=10)
            _label(axes.xaxis, attention.keys, rotation=90)
            _label(axes.yaxis, attention.queries)
    _save(figure, path)


def plot_ponder(sides: Mapping[str, Ponder], path: files.PathLike) -> None:
    if not sides:
        raise UserError("Only a Universal Transformer with recurrence_type=act has a ponder time.")
    longest = max(len(ponder.tokens) for ponder in sides.values())
    figure = _figure(min(4 + 0.2 * longest, 20), 3 * len(sides))
    for row, (name, ponder) in enumerate(sides.items(), 1):
        axes = figure.add_subplot(len(sides), 1, row)
        axes.bar(range(len(ponder.steps)), ponder.steps)
        axes.set(title=name.capitalize(), ylabel="Steps before halting")
        axes.yaxis.get_major_locator().set_params(integer=True)
        _label(axes.xaxis, ponder.tokens, rotation=90)
    _save(figure, path)


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def _label(axis: Any, tokens: list[str], rotation: int = 0) -> None:
    if len(tokens) <= _MOST_LABELS:
        labels = [printable(token.replace("\n", "\\n"))[:24] for token in tokens]
        # A user's $ is a dollar sign, not the start of a formula.
        axis.set_ticks(range(len(tokens)), labels, rotation=rotation, fontsize=8, parse_math=False)


def _save(figure: Any, path: files.PathLike) -> None:
    kind = Path(path).suffix.lstrip(".").lower()
    if kind not in ("png", "svg", "pdf"):
        raise UserError(f"Cannot tell the format of {path}. End its name in .png, .svg or .pdf.")
    with files.atomic_write(path, "wb") as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(stream, format=kind)
