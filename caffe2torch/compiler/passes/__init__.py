"""Rewrites of the graph: plain functions, run in one order."""

from collections.abc import Callable
from dataclasses import replace

from caffe2torch.compiler.ir.graph import Graph
from caffe2torch.compiler.passes.fast_modules import use_fast_modules
from caffe2torch.compiler.passes.folding import fold_norms
from caffe2torch.compiler.passes.fusion import fuse_norm_and_scale
from caffe2torch.compiler.passes.in_place import activate_in_place, add_in_place
from caffe2torch.compiler.passes.pyramids import convolve_bins_before_resizing
from caffe2torch.compiler.passes.sizes import check_fixed_sizes, free_pyramids
from caffe2torch.compiler.passes.underflow import zero_tiny_filters
from caffe2torch.options import Options

Pass = Callable[[Graph], Graph]

# Each pass, with the option that turns it on (None: always).
PASSES: tuple[tuple[Pass, str | None], ...] = (
    (fuse_norm_and_scale, None),
    (free_pyramids, "any_size"),
    (check_fixed_sizes, None),  # after the pyramids, which then need no check
    (fold_norms, "optimize"),
    (zero_tiny_filters, "optimize"),  # after folding, which can make them matter
    (convolve_bins_before_resizing, "optimize"),  # after folding, which it would stop
    (use_fast_modules, "optimize"),  # after the passes that look for nn.Conv2d
    # These come last, since they rely on who reads each value.
    (add_in_place, "optimize"),
    (activate_in_place, None),
)


def run_passes(graph: Graph, options: Options) -> Graph:
    graph = replace(graph, inference_only=options.optimize)
    for rewrite, option in PASSES:
        if option is None or getattr(options, option):
            graph = rewrite(graph)
            graph.lint()
    return graph
