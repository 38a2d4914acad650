"""curves.png: a panel for each metric, a line for each split."""

import math
from collections.abc import Sequence

from t2t_lite.evaluation.selection import metrics_in
from t2t_lite.runs.history import Report
from t2t_lite.utils.files import PathLike, atomic_write

_COLOURS = {"train": "C0", "train_sample": "C2", "eval": "C1", "test": "C3"}


def draw_curves(rows: Sequence[Report], title: str, path: PathLike) -> None:
    from matplotlib.figure import Figure

    evaluated = (name for row in rows if row["split"] != "train" for name in metrics_in(row))
    names = [
        n for n in dict.fromkeys(("loss", *evaluated, "learning_rate")) if n != "neg_log_perplexity"
    ]
    names = [name for name in names if any(row.get(name) is not None for row in rows)]
    if not names:
        return
    columns = min(3, len(names))
    lines = math.ceil(len(names) / columns)
    figure = Figure(figsize=(4.2 * columns, 2.9 * lines + 0.5))
    figure.suptitle(title, parse_math=False)
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, columns, number, title=name)
        for split, colour in _COLOURS.items():
            known = (row for row in rows if row["split"] == split and row.get(name) is not None)
            points = {row["step"]: row[name] for row in known}
            if steps := sorted(points):
                marker = "o" if len(steps) < 30 else ""
                values = [points[step] for step in steps]
                axes.plot(steps, values, marker=marker, markersize=3, color=colour, label=split)
        if name == "perplexity" and all((r.get(name) or 0) < 1e30 for r in rows):
            axes.set_yscale("log")
        axes.grid(alpha=0.3)
        if number == 1:
            axes.legend()
        if number > len(names) - columns:
            axes.set_xlabel("step")
    height = figure.get_figheight()
    figure.subplots_adjust(0.16 / columns, 0.5 / height, 0.98, 1 - 0.7 / height, 0.3, 0.35)
    with atomic_write(path, "wb") as stream:
        figure.savefig(stream, format="png", dpi=80)
