"""SegNet, with ENet's and Amulet's additions. Darknet's ports share its Upsample."""

import ast

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.deconvnet import scatter
from caffe2torch.reference.layers.losses import divisor, softmax_costs
from caffe2torch.reference.layers.metrics import accuracy
from caffe2torch.reference.layers.normalization import batch_statistics, by_channel
from caffe2torch.reference.layers.shapes import as_4d
from caffe2torch.reference.layers.windows import spatial


@computes("BN", meaning="segnet")
@computes("BNplus")
def segnet_bn(layer: Context, x: Array) -> list[Array]:
    fields, x = layer.fields, as_4d(x)
    scale, shift = (by_channel(blob, x) for blob in layer.blobs)
    if "INFERENCE" in (fields.bn_param.bn_mode, fields.bnplus_param.bnplus_mode):
        return [scale * x + shift]
    mean, variance = batch_statistics(x)
    return [scale * (x - mean) / np.sqrt(variance + 1e-9) + shift, mean, variance]


@computes("Upsample")
def upsample(layer: Context, x: Array, mask: Array | None = None) -> Array:
    p = layer.fields.upsample_param
    if mask is None:
        doubles = layer.dialect.meaning("Upsample", layer.source) == "tensorrt"
        scale = p.get("scale", 2 if doubles else 1)
        return x.repeat(scale, axis=2).repeat(scale, axis=3)
    if p.has("upsample_h") and p.has("upsample_w"):
        return scatter(x, mask, (p.upsample_h, p.upsample_w))
    size = np.multiply(x.shape[2:], spatial(p, "scale", 2, 2))
    return scatter(x, mask, (size[0] - p.pad_out_h, size[1] - p.pad_out_w))


@computes("SoftmaxWithLoss", meaning="segnet")
def weighted_softmax_loss(layer: Context, scores: Array, labels: Array) -> Array:
    p = layer.fields.loss_param
    costs, kept = softmax_costs(layer, p, scores, labels)
    if p.weight_by_label_freqs:
        costs = costs * np.array(p.class_weighting)[kept]
    batch = int(np.prod(scores.shape[: layer.fields.softmax_param.axis]))
    size = divisor(p, "VALID", len(kept), labels.size, batch, newer=False)
    return np.asarray(costs.sum() / size)


@computes("Accuracy", meaning="segnet")
def segnet_accuracy(layer: Context, scores: Array, labels: Array) -> list[Array]:
    overall, each = accuracy(layer, scores, labels, absent=1)
    return [overall, each.reshape(-1, 1, 1, 1)]


@computes("spatial_dropout.SpatialDropoutLayer")
def spatial_dropout(layer: Context, x: Array) -> Array:
    """In TRAIN mode, the expected value."""
    settings = ast.literal_eval(layer.fields.python_param.param_str.strip())
    return x if settings["phase"] == "TRAIN" else x / (1 - float(settings["p"]))
