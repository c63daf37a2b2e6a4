"""CF-Caffe, of RADF, DSC and SAC-Net. Its InterpAdvance is beside PSPNet's Interp."""

from caffe2torch.compiler.layers.batch_norms import checked_eps
from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.layers.losses import BINARY_LOSS, binary_loss
from caffe2torch.dialects.clues import kind
from caffe2torch.dialects.topics import STOCK
from caffe2torch.plugin import (
    ALIGNED,
    LayerContext,
    Message,
    Value,
    Weight,
    converts,
    method,
    module,
    operator,
    topic,
)

_OWN_TYPES = kind("IRNN", "RAT", "EltwiseAdv", "SigmoidCrossEntropyLossBERweight")

topic("Crop", hints=[(_OWN_TYPES, STOCK)])
topic("SigmoidCrossEntropyLoss", hints=[(_OWN_TYPES, STOCK)])


@converts("GroupNorm", traits=ALIGNED)
def group_norm(layer: LayerContext, x: Value) -> Value:
    """`nn.GroupNorm`, without a scale or a shift."""
    p = layer.fields.group_norm_param
    layer.expect_rank(x, 2, 3, 4)
    if layer.source in layer.supply.saved.counts and layer.saved_blobs:
        raise layer.error(
            "has saved blobs, so it is not CF-Caffe's, and other forks differ in what "
            "they save. Define it in a file, and pass that with --plugin."
        )
    if p.group_num < 1 or x.shape[1] % p.group_num:
        raise layer.error(
            f"cannot split {x.shape[1]} channels in {p.group_num} groups. Choose a "
            "group_num that divides them."
        )
    eps = checked_eps(layer, p.eps)
    norm = module("nn.GroupNorm", p.group_num, x.shape[1], eps, affine=False)
    return layer.module(norm, x, role="norm")


@converts("IRNN", traits=ALIGNED)
def irnn(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """DSC's ReLU recurrence across a map: left, up, right and down."""
    p = layer.fields.irnn_param
    weights = {"weight": _carries(layer, p, x)}
    sweeps = module("IRNN", x.shape[1], 0 if p.weight_fixed else p.lr_multi)
    return layer.node([x], [x.shape] * 4, module=sweeps, weights=weights)


@converts("RAT", traits=ALIGNED)
def rat(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """SAC-Net's recurrence: IRNN's, with a learned slope below zero."""
    p = layer.fields.rat_param
    weights = {"weight": _carries(layer, p, x)}
    weights["slope"] = layer.weight([x.shape[1]], fill=p.slope)
    if not p.weight_fixed and layer.options.phase == "train":
        raise layer.error(
            "cannot learn its weights, and its fork would stop too. Remove "
            "`weight_fixed: false`."
        )
    sweeps = module("RAT", x.shape[1], p.lr_multi * p.learnable_slope)
    return layer.node([x], [x.shape] * 4, module=sweeps, weights=weights)


def _carries(layer: LayerContext, p: Message, x: Value) -> Weight:
    layer.expect_rank(x, 4)
    refuse_in_place(layer)
    # The limit is for the fork's rough gradients. Torch has the true ones.
    p.ignore("max_gradient", "lr_multi", "weight_fixed")
    return layer.weight([4 * x.shape[1]], fill=p.initial_value).reshaped(4, -1)


@converts("EltwiseAdv", traits=ALIGNED)
def block_product(layer: LayerContext, x: Value, gates: Value) -> Value:
    """A product in which each channel of the second bottom serves a block of them."""
    layer.expect_rank(x, 4)
    layer.expect_rank(gates, 4)
    p = layer.fields.eltwise_param
    p.ignore("stable_prod_grad")
    if p.operation != "PROD":
        raise layer.error("can only multiply, in its fork too. Set `operation: PROD`.")
    block, rest = divmod(x.shape[1], gates.shape[1])
    if rest or gates.shape != (x.shape[0], gates.shape[1], *x.shape[2:]):
        raise layer.mismatch(x, gates)
    broadcasts = 1 in (block, gates.shape[1])
    factor = gates if broadcasts else method(gates, "repeat_interleave", block, 1)
    return layer.expression(operator("*", x, factor), x.shape, "product")


@converts("SigmoidCrossEntropyLossBERweight", traits=BINARY_LOSS)
def error_weighted_loss(layer: LayerContext, logits: Value, labels: Value) -> Value:
    """DSC's loss, weighted by each class's rarity and error rate."""
    return binary_loss(layer, "ErrorWeightedLoss", logits, labels)
