"""Rewrites of the graph: plain functions, run in one order."""

from collections.abc import Callable

from caffe2torch.graph import Graph
from caffe2torch.options import Options
from caffe2torch.passes.fusion import fuse_norm_and_scale
from caffe2torch.passes.in_place import activate_in_place
from caffe2torch.passes.sizes import check_fixed_sizes, free_pyramids

Pass = Callable[[Graph], Graph]

# Each pass, with the option that turns it on (None: always).
PASSES: tuple[tuple[Pass, str | None], ...] = (
    (fuse_norm_and_scale, None),
    (free_pyramids, "any_size"),
    (check_fixed_sizes, None),  # after the pyramids, which then need no check
    (activate_in_place, None),  # last: it relies on who reads each value
)


def run_passes(graph: Graph, options: Options) -> Graph:
    for rewrite, option in PASSES:
        if option is None or getattr(options, option):
            graph = rewrite(graph)
            graph.lint()
    return graph
