"""Normalisation within one sample: LRN, MVN and Normalize."""

from dataclasses import replace

from caffe2torch.code import call, method
from caffe2torch.graph import Value, module
from caffe2torch.layers.bottoms import four_axes
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converts


@converts("LRN")
def lrn(layer: LayerContext, x: Value) -> Value:
    """`nn.LocalResponseNorm` across channels, or the runtime's within one."""
    p = layer.fields.lrn_param
    layer.expect_rank(x, 4)
    if p.local_size % 2 == 0:
        raise layer.error(f"needs an odd local_size, not {p.local_size}.")
    if p.norm_region == "WITHIN_CHANNEL":
        p.ignore("k")
        return layer.module(module("SpatialLRN", p.local_size, p.alpha, p.beta), x)
    norm = module("nn.LocalResponseNorm", p.local_size, p.alpha, p.beta, p.k)
    return layer.module(norm, x)


@converts("MVN")
def mvn(layer: LayerContext, x: Value) -> Value:
    """Zero mean and unit variance for each channel or sample."""
    p = layer.fields.mvn_param
    norm = module("MeanVarianceNorm", p.across_channels, p.normalize_variance, p.eps)
    return layer.module(norm, four_axes(layer, x))


@converts("Normalize")
def normalize(layer: LayerContext, x: Value) -> Value:
    """SSD's and ParseNet's L2 norm, times a learned scale."""
    p = layer.fields.norm_param
    layer.expect_rank(x, 2, 3, 4)
    stated = all(map(p.has, ("across_spatial", "channel_shared", "eps")))
    fork = layer.dialect.meaning("norm_param")
    if fork == "picanet" and not stated:
        raise layer.error(
            "leaves fields to defaults that differ between PiCANet's Caffe and SSD's. "
            "State across_spatial, channel_shared and eps in its norm_param: PiCANet's "
            "are false, false and 1e-6."
        )
    channels = 1 if p.channel_shared else x.shape[1]
    scale = layer.weight([channels], p.get("scale_filler"), fill=1)
    # Unless told, the scale learns in SSD and PiCANet, but not in ParseNet and DGRL.
    if p.get("fix_scale", fork == "parsenet"):
        scale = replace(scale, lr_mult=0.0)
    norm = module("L2Norm", channels, p.across_spatial, p.eps)
    return layer.module(norm, x, weights={"weight": scale})


@converts("Normalize", meaning="normface")
def normface_normalize(layer: LayerContext, x: Value) -> list[Value]:
    """Unit length at each pixel, with no scale. A second top holds the divisor."""
    p = layer.fields.normalize_param
    order = {"L1": 1, "L2": 2}.get(p.normalize_type)
    if order is None:
        raise layer.error(f"needs normalize_type L1 or L2, not {p.normalize_type!r}.")
    if p.fix_gradient and layer.options.phase == "train":
        raise layer.error(
            "sets fix_gradient, whose backward pass is not the derivative. Remove it "
            "to train with the true gradient."
        )
    x = four_axes(layer, x)
    tops = [layer.module(module("UnitLength", order), x)]
    source = x if p.bp_norm else method(x, "detach")
    if len(layer.source.tops) > 1:
        length = call("pixel_lengths", source, order)
        shape = (x.shape[0], 1, *x.shape[2:])
        tops.append(layer.expression(length, shape, part="length"))
    return tops
