"""Activations, and Softmax."""

from caffe2torch.compiler.ir.expressions import call
from caffe2torch.compiler.ir.graph import Value, module
from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.net.traits import ALIGNED, Traits


@converts("ReLU", traits=ALIGNED)
def relu(layer: LayerContext, x: Value) -> Value:
    """`nn.ReLU` or `nn.LeakyReLU`."""
    slope = layer.fields.relu_param.negative_slope
    rectifier = module("nn.LeakyReLU", slope) if slope else module("nn.ReLU")
    return layer.module(rectifier, x, role="activation")


@converts("PReLU", traits=ALIGNED)
def prelu(layer: LayerContext, x: Value) -> Value:
    """`nn.PReLU`."""
    p = layer.fields.prelu_param
    channels = x.shape[layer.axis(1, x)]
    count = 1 if p.channel_shared else channels
    saved = [blob.size for blob in layer.supply.saved.of(layer.source)]
    if saved == [1] and count > 1:
        raise layer.error(
            f"has {count} channels, but one saved slope. Set `channel_shared: true` in "
            "its prelu_param."
        )
    weights = {"weight": layer.weight([count], p.get("filler"), fill=0.25)}
    rectifier = module("nn.PReLU", count)
    return layer.module(rectifier, x, role="activation", weights=weights)


@converts("ELU", traits=ALIGNED)
def elu(layer: LayerContext, x: Value) -> Value:
    """`nn.ELU`."""
    alpha = layer.fields.elu_param.alpha
    if alpha < 0:  # the module might be made to work in place, and lose its gradient
        return layer.expression(call("F.elu", x, alpha), x.shape)
    return layer.module(module("nn.ELU", alpha), x, role="activation")


@converts(
    "Sigmoid",
    traits=Traits(pixels="aligned", bottoms={0: "logits"}, tops={0: "fractions"}),
)
def sigmoid(layer: LayerContext, x: Value) -> Value:
    """`nn.Sigmoid`."""
    return layer.module(module("nn.Sigmoid"), x, role="probability")


@converts("TanH", traits=ALIGNED)
def tanh(layer: LayerContext, x: Value) -> Value:
    """`nn.Tanh`."""
    return layer.module(module("nn.Tanh"), x, role="activation")


@converts("BNLL", traits=ALIGNED)
def bnll(layer: LayerContext, x: Value) -> Value:
    """`nn.Softplus`."""
    return layer.module(module("nn.Softplus"), x, role="activation")


@converts("Swish", traits=ALIGNED)
def swish(layer: LayerContext, x: Value) -> Value:
    """`nn.SiLU`, or the runtime's for another `beta`."""
    beta = layer.fields.swish_param.beta
    gated = module("nn.SiLU") if beta == 1 else module("Swish", beta)
    return layer.module(gated, x, role="activation")


@converts("AbsVal", traits=ALIGNED)
def abs_val(layer: LayerContext, x: Value) -> Value:
    """`torch.abs`."""
    refuse_in_place(layer)
    return layer.expression(call("torch.abs", x), x.shape)


@converts("Clip", traits=ALIGNED)
def clip(layer: LayerContext, x: Value) -> Value:
    """`torch.clamp`, which like Caffe passes the gradient at the bounds too."""
    p = layer.fields.clip_param
    if not (p.has("min") and p.has("max")):
        raise layer.error("needs clip_param to set both min and max.")
    # If the bounds cross, Caffe gives the lower and torch the upper.
    return layer.expression(call("torch.clamp", x, p.min, max(p.min, p.max)), x.shape)


@converts(
    "Threshold", traits=Traits(discrete=True, pixels="aligned", tops={0: "flags"})
)
def threshold(layer: LayerContext, x: Value) -> Value:
    """1 above the threshold, and 0 elsewhere."""
    step = module("Binarize", layer.fields.threshold_param.threshold)
    return layer.module(step, x)


@converts(
    "Softmax",
    traits=Traits(pixels="aligned", bottoms={0: "class logits"}, tops={0: "fractions"}),
)
def softmax(layer: LayerContext, x: Value) -> Value:
    """`nn.Softmax`."""
    axis = layer.axis(layer.fields.softmax_param.axis, x)
    return layer.module(module("nn.Softmax", axis), x, role="probability")
