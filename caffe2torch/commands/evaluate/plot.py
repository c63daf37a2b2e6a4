"""The two plots of a saliency paper."""

from itertools import cycle, product
from typing import TYPE_CHECKING

from caffe2torch.commands.evaluate.scores import curves_of
from caffe2torch.commands.evaluate.table import Results
from caffe2torch.commands.figures import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIZE = 10, 4.5


def draw_curves(figure: "Figure", results: Results) -> None:
    left, right = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    styles = cycle(product(("-", "--", ":"), range(10)))
    for (name, tally), (dashes, colour) in zip(results.items(), styles, strict=False):
        curves, style = curves_of(tally), f"C{colour}{dashes}"
        left.plot(curves["recall"], curves["precision"], style)
        right.plot(curves["f"], style, label=plain(name))
    left.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.01))
    right.set(xlabel="Threshold", ylabel="F-measure", xlim=(0, 255), ylim=(0, 1.01))
    for axes in (left, right):
        axes.grid(alpha=0.3)
    right.legend(loc="lower center")
