"""A run's losses and test scores, drawn from its log."""

from collections import defaultdict
from contextlib import suppress

import numpy as np

from caffe2torch.commands.figures import figure_bytes, new_figure, plain
from caffe2torch.commands.train.reports import (
    OWN_COLUMNS,
    PLOT_FILE,
    SCORES,
    Log,
    read_log,
)
from caffe2torch.errors import ConversionError

_MOST_POINTS = 75  # of a curve; more are averaged in groups
_MOST_CURVES = 10  # Matplotlib has that many colours


def write_plot(log: Log) -> str:
    """Its path, or why there is none."""
    panels: dict[str, dict[str, list[tuple[int, float]]]] = {}
    for row in sorted(read_log(log.folder), key=lambda row: row["net"] != "train"):
        for name in (name for name in row if name not in OWN_COLUMNS):
            title = f"{row['net']}: {'scores' if name in SCORES else 'losses'}"
            with suppress(ValueError):  # an empty cell
                point = int(row["iteration"]), float(row[name])
                panels.setdefault(title, defaultdict(list))[name].append(point)
    try:
        figure = new_figure(5 * max(len(panels), 1), 4)
    except ConversionError as error:
        return f"none. {error}"
    for at, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), at)
        for name, points in list(curves.items())[-_MOST_CURVES:]:
            groups = np.array_split(np.array(points), min(len(points), _MOST_POINTS))
            x, y = np.transpose([group.mean(0) for group in groups])
            axes.plot(x, y, ".-" if len(x) < 20 else "-", label=plain(name))
        axes.set(title=plain(title), xlabel="Iteration")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small", ncols=1 + len(curves) // 6)
    log.files.write(PLOT_FILE, figure_bytes(figure, "png"))
    return str(log.folder / PLOT_FILE)
