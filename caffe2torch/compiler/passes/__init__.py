"""Rewrites of the graph: plain functions, run in one order."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from caffe2torch.compiler.ir.graph import Graph
from caffe2torch.compiler.passes.epilogues import fuse_activations, fuse_sums
from caffe2torch.compiler.passes.fast_modules import use_fast_modules
from caffe2torch.compiler.passes.folding import fold_norms
from caffe2torch.compiler.passes.fusion import fuse_norm_and_scale
from caffe2torch.compiler.passes.in_place import activate_in_place, add_in_place
from caffe2torch.compiler.passes.merging import merge_convolutions
from caffe2torch.compiler.passes.pyramids import convolve_bins_before_resizing
from caffe2torch.compiler.passes.size_checks import check_fixed_sizes
from caffe2torch.compiler.passes.sizes import free_pyramids, resize_to_siblings
from caffe2torch.compiler.passes.underflow import zero_tiny_filters
from caffe2torch.options import Options

Pass = Callable[[Graph], Graph]


class Step(NamedTuple):
    rewrite: Pass
    option: str | None = None  # that turns it on; None is always
    only_for_torch: bool = False  # ONNX gets none of these: its runtimes do their own


PASSES = (
    Step(fuse_norm_and_scale),
    Step(free_pyramids, "any_size"),
    Step(resize_to_siblings, "any_size"),
    Step(check_fixed_sizes),  # after the pyramids, which then need no check
    Step(fold_norms, "optimize"),
    Step(merge_convolutions, "optimize"),
    Step(zero_tiny_filters, "optimize"),  # after folding, which can make them matter
    # After folding, which it would stop.
    Step(convolve_bins_before_resizing, "optimize"),
    # After the passes that look for nn.Conv2d.
    Step(use_fast_modules, "optimize", only_for_torch=True),
    # These come last, since they rely on who reads each value.
    Step(fuse_sums, "optimize", only_for_torch=True),
    Step(fuse_activations, "optimize", only_for_torch=True),
    Step(add_in_place, "optimize", only_for_torch=True),
    Step(activate_in_place, only_for_torch=True),
)


def run_passes(graph: Graph, options: Options, for_torch: bool = True) -> Graph:
    graph = replace(graph, inference_only=options.optimize)
    for rewrite, option, only_for_torch in PASSES:
        wanted = option is None or getattr(options, option)
        if wanted and (for_torch or not only_for_torch):
            graph = rewrite(graph)
            graph.lint()
    return graph
