"""NVIDIA's Caffe, whose BatchNorm changed the order of its blobs twice."""

from collections.abc import Sequence

from caffe2torch.compiler.layers.batch_norms import (
    USES_STORED,
    batch_norm,
    channel_weight,
    checked_eps,
    norm_channels,
    norm_top,
    stated_statistics,
)
from caffe2torch.dialects.clues import Clue, Files
from caffe2torch.formats.arrays import Array
from caffe2torch.net.layer import Layer
from caffe2torch.plugin import LayerContext, Value, converts, topic

PRECISIONS = ("forward_type", "backward_type", "forward_math", "backward_math")
_STATISTICS, _AFFINE = ("running_mean", "running_var"), ("weight", "bias")

topic("BatchNorm", "nvcaffe", "nvcaffe-0.15", "nvcaffe-0.14")


def _order_of(blobs: Sequence[Array]) -> str:
    """The versions that save these five blobs, by where the single number stands."""
    by_cudnn = blobs[0].ndim == 4 and blobs[0].shape[2:] == (1, 1)
    if blobs[0].size == 1:
        return "0.14 or 0.15" if by_cudnn else "0.15 or later"
    if blobs[4].size == 1:
        return "0.15"
    return "0.14" if by_cudnn else "later"


def _net_order(files: Files) -> str | None:
    saved = (files.weights.of(layer) for layer in files.by_kind["BatchNorm"])
    return next((_order_of(x) for x in saved if len(x) == 5 and x[0].size > 1), None)


def order(layer: Layer, files: Files) -> str | None:
    """With one channel the shapes tell nothing, so it follows the other layers."""
    blobs, p = files.weights.of(layer), layer.fields.entries.get("batch_norm_param")
    if len(blobs) == 4 and p and p[-1].value.has("scale_filler"):
        return "0.15"  # Xilinx's loader does without the single number
    if len(blobs) != 5:
        return None
    return (blobs[0].size == 1 and files.once(_net_order)) or _order_of(blobs)


def in_order(versions: str) -> Clue:
    text = f"has its saved blobs in the order of NVCaffe {versions}"
    return lambda layer, files: text if order(layer, files) == versions else None


def unknown_order(layer: Layer, files: Files) -> str | None:
    if " or " not in (order(layer, files) or ""):
        return None
    return (
        "has five blobs and one channel, so nothing shows their order (for NVCaffe "
        "0.16 and later, add scale_bias: true)"
    )


def uncounted(layer: Layer, files: Files) -> str | None:
    """Stock Caffe cannot have saved this: its count is 0 only before the first sum."""
    blobs, p = files.weights.of(layer), layer.fields.batch_norm_param
    if len(blobs) != 3 or blobs[2].any() or not blobs[1].any():
        return None
    if not p.get("use_global_stats", layer.phase == "test"):
        return None
    return "has saved statistics, but 0 for their count"


def own_files(layer: Layer, files: Files) -> str | None:
    if files.weights.has_raw_blobs:
        return "comes from a caffemodel in NVCaffe's format"
    name = files.once(_precision_field)
    return name and f"is in a net that sets {name}"


def _precision_field(files: Files) -> str | None:
    names = [*PRECISIONS, *(f"default_{name}" for name in PRECISIONS)]
    blocks = [files.net.fields, *(layer.fields for layer in files.net.layers)]
    return next((name for block in blocks for name in filter(block.has, names)), None)


@converts("BatchNorm", meaning="nvcaffe")
def nvcaffe_batch_norm(layer: LayerContext, x: Value) -> Value:
    """NVCaffe's: true averages, perhaps a scale and bias, and only the phase counts."""
    p = layer.fields.batch_norm_param
    doubt = not p.scale_bias and unknown_order(layer.source, layer.dialect.files)
    if doubt:
        raise layer.error(f"{doubt}. For version 0.15, pass --dialect nvcaffe-0.15.")
    affine = p.scale_bias or p.has("scale_filler") or p.has("bias_filler")
    keys = [*_STATISTICS, "unused", *_AFFINE * (affine or len(layer.saved_blobs) == 5)]
    return _averaging_norm(layer, x, keys, "RestartingBatchNorm", max(p.eps, 1e-5))


@converts("BatchNorm", meaning="nvcaffe-0.15")
def batch_norm_of_0_15(layer: LayerContext, x: Value) -> Value:
    """A scale and a bias, and then true averages. Xilinx's is the same."""
    p, saved = layer.fields.batch_norm_param, layer.saved_blobs
    p.ignore("scale_bias")  # later versions read this order too
    keys = [*_AFFINE, *_STATISTICS, *["unused"] * (len(saved) != 4)]
    # Its own engine saves vectors, and differs from cuDNN, its default.
    if saved and saved[0].ndim == 1 and not p.has("scale_bias"):
        return _averaging_norm(layer, x, keys, "BiasedBatchNorm", p.eps, by_phase=False)
    return _averaging_norm(layer, x, keys, "BiasedBatchNorm", max(p.eps, 1e-5))


@converts("BatchNorm", meaning="nvcaffe-0.14")
def batch_norm_of_0_14(layer: LayerContext, x: Value) -> Value:
    """With cuDNN, a scale and a bias, true averages, and always an eps of 1e-4."""
    if len(layer.saved_blobs) == 3:
        return batch_norm(layer, x)
    layer.fields.batch_norm_param.ignore("eps")
    keys = [*_AFFINE, "unused", *_STATISTICS]
    return _averaging_norm(layer, x, keys, "BiasedBatchNorm", 1e-4)


def _averaging_norm(
    layer: LayerContext,
    x: Value,
    keys: Sequence[str],
    trainable: str,
    eps: float,
    by_phase: bool = True,
) -> Value:
    p, channels = layer.fields.batch_norm_param, norm_channels(layer, x)
    p.ignore("use_global_stats")
    fillers = {"weight": p.get("scale_filler"), "bias": p.get("bias_filler")}
    weights = {
        key: channel_weight(
            layer,
            (1 if key == "unused" else channels,),
            fillers.get(key),
            fill=float(key in ("weight", "unused")),
        )
        for key in keys
    }
    weights.pop("unused", None)
    stored = USES_STORED[layer.pinned_phase] if by_phase else stated_statistics(layer)
    eps, momentum = checked_eps(layer, eps), round(1 - p.moving_average_fraction, 12)
    return norm_top(layer, x, weights, stored, trainable, eps, momentum)
