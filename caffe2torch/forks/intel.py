"""Intel's Caffe, whose MKL engines fold a Scale into the BatchNorm before it."""

from caffe2torch.compiler.layers.affine import scale, scale_top
from caffe2torch.compiler.layers.batch_norms import (
    norm_channels,
    summed_statistics,
    summing_norm_top,
)
from caffe2torch.dialects.clues import Files
from caffe2torch.net.layer import Layer
from caffe2torch.plugin import LayerContext, Value, converts, module, topic


def _holds_scale(layer: Layer, files: Files) -> bool:
    """Whether a BatchNorm has stock Caffe's three blobs, and one or two more."""
    blobs = files.weights.of(layer) if layer.kind == "BatchNorm" else []
    return len(blobs) in (4, 5) and blobs[2].size == 1 and blobs[0].ndim == 1


def four_blobs(layer: Layer, files: Files) -> str | None:
    fits = _holds_scale(layer, files) and files.weights.counts.get(layer) == 4
    return "has a saved scale after its statistics, and no bias" if fits else None


def counts_batches(layer: Layer, files: Files) -> str | None:
    """NVCaffe leaves the same blob at 1. With one channel it may be the mean."""
    blobs = files.weights.of(layer)
    if not _holds_scale(layer, files) or blobs[0].size == 1 or blobs[2] in (0, 1):
        return None
    return f"has a saved scale, and a count of {blobs[2].item():g} for its statistics"


def own_engine(layer: Layer, files: Files) -> str | None:
    for fields in (layer.fields, files.net.fields):
        if any("MKL" in x.value.upper() for x in fields.entries.get("engine", ())):
            return "runs on an MKL engine"
    return None


def folded_scale(layer: Layer, files: Files) -> str | None:
    if layer.kind != "Scale" or len(layer.bottoms) != 1 or files.weights.of(layer):
        return None
    norm = files.net.flow.makers[layer.bottoms[0]]
    is_first = files.net.flow.readers[layer.bottoms[0]][0] is layer
    if not (is_first and _holds_scale(norm, files)):
        return None
    return f"has no saved blobs, since {norm.name!r} holds them"


topic("BatchNorm", "intel")
topic("Scale", "intel", proofs=[(folded_scale, "intel")])


@converts("BatchNorm", meaning="intel")
def intel_batch_norm(layer: LayerContext, x: Value) -> Value:
    """Stock Caffe's, perhaps with a scale and a bias, or over parts of the batch."""
    p, channels = layer.fields.batch_norm_param, norm_channels(layer, x)
    extra = _affine_blobs(layer)
    weights = summed_statistics(layer, channels, without_count=bool(extra))
    affine = {}
    if extra > 0:
        affine["weight"] = layer.weight([channels], p.get("filler"), fill=1)
    if extra > 1:
        affine["bias"] = layer.weight([channels], p.get("bias_filler"))
        weights |= affine
    size = p.stats_batch_size or layer.dialect.net.fields.bn_stats_batch_size
    if not size:
        y = summing_norm_top(layer, x, weights)
    elif x.shape[0] % size and layer.source.phase == "train":
        raise layer.error(
            f"takes its statistics over {size} images at a time, but the batch has "
            f"{x.shape[0]}. Make the batch a multiple of that."
        )
    else:
        y = summing_norm_top(layer, x, weights, "GhostBatchNorm", group_size=size)
    if extra != 1:
        return y
    axis = min(len(x.shape) - 1, 1)
    return scale_top(layer, module("Scale", channels, axis, False), y, affine)


def _affine_blobs(layer: LayerContext) -> int:
    """How many blobs follow the statistics. A Scale behind it stands in for them."""
    p, files = layer.fields.batch_norm_param, layer.dialect.files
    stated = p.use_weight_bias * (1 + p.bias_term)
    if saved := layer.saved_blobs:
        return len(saved) - 3
    readers = files.net.flow.readers[layer.source.tops[0]]
    scaled = readers and readers[0].kind == "Scale"
    by_mkl = layer.dialect.named == "intel" or own_engine(layer.source, files)
    return stated if not scaled and (by_mkl or p.has("filler")) else 0


@converts("Scale", meaning="intel")
def intel_scale(layer: LayerContext, x: Value, factor: Value | None = None) -> Value:
    """Nothing, where the BatchNorm before it holds its blobs."""
    if not folded_scale(layer.source, layer.dialect.files):
        return scale(layer, x, factor)
    layer.fields.ignore("scale_param")
    return x
