"""A picture of rows of history: a panel for each metric, and a line for each split or run."""

import math
import os
from collections.abc import Mapping, Sequence

from t2t_lite.evaluation.selection import metrics_in
from t2t_lite.runs.history import Report
from t2t_lite.utils import files
from t2t_lite.utils.console import printable
from t2t_lite.utils.errors import UserError

SPLITS = ("train", "eval", "train_sample", "test")


def draw_curves(lines: Mapping[str, Sequence[Report]], title: str, path: files.PathLike) -> None:
    """Each line keeps its colour in every panel. Training's own losses are the fainter ones."""
    from matplotlib.figure import Figure

    if (kind := os.fspath(path).rpartition(".")[2].lower()) not in ("png", "svg", "pdf"):
        raise UserError(f"Cannot tell the format of {path}. End its name in .png, .svg or .pdf.")
    rows = [row for own in lines.values() for row in own]
    evaluated = (name for row in rows if row["split"] != "train" for name in metrics_in(row))
    names = dict.fromkeys(("loss", *evaluated, "learning_rate"))
    names.pop("neg_log_perplexity", None)
    panels = [name for name in names if any(row.get(name) is not None for row in rows)] or ["loss"]
    columns = min(3, len(panels))
    height = 2.9 * math.ceil(len(panels) / columns) + 0.5
    figure = Figure(figsize=(4.2 * columns, height))
    figure.suptitle(title, parse_math=False)
    for number, name in enumerate(panels, 1):
        axes = figure.add_subplot(math.ceil(len(panels) / columns), columns, number, title=name)
        drawn = {}
        for index, (label, own) in enumerate(lines.items()):
            for split in SPLITS:
                known = (row for row in own if row["split"] == split and row.get(name) is not None)
                if points := sorted({row["step"]: row[name] for row in known}.items()):
                    style = f"C{index % 10}-{'o' * (len(points) < 30)}"
                    alpha = 0.5 if split == "train" else 1.0
                    [drawn[label]] = axes.plot(*zip(*points, strict=True), style, ms=3, alpha=alpha)
        if name == "perplexity" and all((row.get(name) or 0) < 1e30 for row in rows):
            axes.set_yscale("log")
        axes.grid(alpha=0.3)
        if number == 1 and drawn:
            for text in axes.legend(drawn.values(), [printable(n) for n in drawn]).get_texts():
                text.set_parse_math(False)
        if number > len(panels) - columns:
            axes.set_xlabel("step")
    figure.subplots_adjust(0.16 / columns, 0.5 / height, 0.98, 1 - 0.7 / height, 0.3, 0.35)
    with files.atomic_write(path, "wb") as stream:
        figure.savefig(stream, format=kind, dpi=80)
