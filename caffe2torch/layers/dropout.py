"""Dropout, of single values and of whole channels."""

import ast

from caffe2torch.code import call, operator
from caffe2torch.graph import Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converts


@converts("Dropout")
def dropout(layer: LayerContext, x: Value) -> Value:
    """`nn.Dropout`. With `sample_weights_test` it stays random under `eval()`."""
    p = layer.fields.dropout_param
    p.ignore("random_seed")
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


@converts("spatial_dropout.SpatialDropoutLayer")
def spatial_dropout(layer: LayerContext, x: Value) -> Value:
    """ENet's `nn.Dropout2d`. Its TEST mode still divides by `1 - p`."""
    layer.expect_rank(x, 4)
    try:
        settings = ast.literal_eval(layer.fields.python_param.param_str.strip())
        drops, ratio = settings["phase"] == "TRAIN", float(settings["p"])
    except Exception:  # noqa: BLE001  Text that is no literal raises many kinds.
        drops, ratio = False, 0
    if not 0 < ratio < 1:
        raise layer.error(
            "needs a param_str such as \"{'phase': 'TEST', 'p': 0.1}\", of plain "
            "values, with p between 0 and 1."
        )
    if not drops:
        return layer.expression(operator("/", x, round(1 - ratio, 12)), x.shape)
    if layer.options.phase == "test":
        return layer.expression(call("F.dropout2d", x, ratio), x.shape, "dropout")
    return layer.module(module("nn.Dropout2d", ratio), x, role="dropout")
