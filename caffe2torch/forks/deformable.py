"""The Caffe port of Deformable ConvNets."""

import math

from caffe2torch.compiler.layers.geometry import Window, compact, per_axis
from caffe2torch.compiler.layers.linear import weight_and_bias
from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.plugin import LayerContext, Traits, Value, converts, dimensions, module


@converts("DeformableConvolution", traits=Traits(bottoms={1: "offsets"}))
def deformable_convolution(layer: LayerContext, x: Value, offsets: Value) -> Value:
    """A convolution whose taps move by the offsets in a second bottom."""
    p = layer.fields.deformable_convolution_param
    layer.expect_rank(x, 4)
    defaults = {"kernel_size": None, "stride": 1, "pad": 0, "dilation": 1}
    window = Window(*(per_axis(layer, p, name, 2, d) for name, d in defaults.items()))
    if window.stride != (1, 1) or window.least_size != (1, 1):
        raise layer.error(
            "changes the map's size, and the fork then reads the offsets with the "
            "wrong row length. Give it a stride of 1 and the pad that keeps the size."
        )
    (batch, inputs, *size), outputs = x.shape, p.num_output
    groups, moves = positive(layer, p, "group"), positive(layer, p, "deformable_group")
    if inputs % groups or outputs % groups or inputs % moves:
        raise layer.error(
            f"cannot split {inputs} input and {outputs} output channels into {groups} "
            f"groups, and the inputs into {moves} deformable groups."
        )
    if offsets.shape != (
        needed := (batch, 2 * moves * math.prod(window.kernel), *size)
    ):
        raise layer.error(
            f"needs {offsets.name!r} to be {dimensions(needed)}, but it is "
            f"{dimensions(offsets.shape)}. Check deformable_group."
        )
    filters = (outputs, inputs // groups, *window.kernel)
    weights = weight_and_bias(layer, p, filters, outputs)
    geometry = compact(window.kernel), compact(window.dilation)
    conv = module("DeformableConv2d", inputs, outputs, *geometry, groups, p.bias_term)
    macs = batch * math.prod(size) * math.prod(filters)
    shape = (batch, outputs, *size)
    return layer.module(conv, x, offsets, shape=shape, weights=weights, macs=macs)
