"""Normalisation within one sample: LRN and MVN."""

from caffe2torch.compiler.ir.graph import Value, module
from caffe2torch.compiler.layers.bottoms import four_axes
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.net.traits import ALIGNED


@converts("LRN", traits=ALIGNED)
def lrn(layer: LayerContext, x: Value) -> Value:
    """`LRN` across channels, or `SpatialLRN` within one."""
    p = layer.fields.lrn_param
    layer.expect_rank(x, 4)
    if p.local_size % 2 == 0:
        raise layer.error(f"needs an odd local_size, not {p.local_size}.")
    if p.norm_region == "WITHIN_CHANNEL":
        p.ignore("k")
        return layer.module(module("SpatialLRN", p.local_size, p.alpha, p.beta), x)
    norm = module("LRN", p.local_size, p.alpha, p.beta, p.k)
    return layer.module(norm, x)


@converts("MVN", traits=ALIGNED)
def mvn(layer: LayerContext, x: Value) -> Value:
    """Zero mean and unit variance for each channel or sample."""
    p = layer.fields.mvn_param
    norm = module("MeanVarianceNorm", p.across_channels, p.normalize_variance, p.eps)
    return layer.module(norm, four_axes(layer, x))
