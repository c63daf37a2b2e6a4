"""Dropout."""

from caffe2torch.compiler.ir.expressions import call, operator
from caffe2torch.compiler.ir.graph import Value, module
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.formats.message import Message
from caffe2torch.net.traits import Traits


def _traits(fields: Message) -> Traits:
    p = fields.dropout_param
    return Traits(
        idle=p.scale_train and not p.sample_weights_test,
        random="always" if p.sample_weights_test else "train",
        keeps="values" if p.scale_train else None,
        pixels="aligned",
    )


@converts("Dropout", traits=_traits)
def dropout(layer: LayerContext, x: Value) -> Value:
    """`nn.Dropout`. With `sample_weights_test` it stays random under `eval()`."""
    p = layer.fields.dropout_param
    ratio = p.dropout_ratio
    if not 0 <= ratio < 1:
        raise layer.error(f"needs a dropout_ratio from 0 to below 1, not {ratio}.")
    part = "" if p.scale_train else "mask"
    if p.sample_weights_test or layer.pinned_phase == "train":
        x = layer.expression(call("F.dropout", x, ratio), x.shape, "dropout", part)
    elif layer.pinned_phase != "test":
        x = layer.module(module("nn.Dropout", ratio), x, role="dropout", part=part)
    if p.scale_train:
        return x
    # This undoes torch's scaling while training, and is Faster R-CNN's own at test.
    return layer.expression(operator("*", round(1 - ratio, 12), x), x.shape)
