"""NVIDIA's Caffe."""

from caffe2torch.compiler.layers.batch_norms import USES_STORED, norm_channels, norm_top
from caffe2torch.dialects.clues import Files, blobs, sets
from caffe2torch.net.layer import Layer
from caffe2torch.plugin import LayerContext, Value, converts, topic

PRECISIONS = ("forward_type", "backward_type", "forward_math", "backward_math")


def _nvcaffe_files(layer: Layer, files: Files) -> str | None:
    if layer.type != "BatchNorm":
        return None
    if files.weights.has_raw_blobs:
        return "comes from a caffemodel in NVCaffe's format"
    for name in PRECISIONS:
        if files.net.fields.has(f"default_{name}"):
            return f"is in a net that sets default_{name}"
    return None


topic(
    "BatchNorm",
    "nvcaffe",
    proofs=[
        (
            sets(
                "scale_bias", "scale_filler", "bias_filler", within="batch_norm_param"
            ),
            "nvcaffe",
        ),
        (blobs(5), "nvcaffe"),
    ],
    hints=[(_nvcaffe_files, "nvcaffe"), (sets(*PRECISIONS), "nvcaffe")],
)


@converts("BatchNorm", meaning="nvcaffe")
def nvcaffe_batch_norm(layer: LayerContext, x: Value) -> Value:
    """NVCaffe's: true averages, perhaps a scale and bias, and only the phase counts."""
    p = layer.fields.batch_norm_param
    p.ignore("use_global_stats")
    channels, saved = norm_channels(layer, x), layer.saved_blobs
    order = ["running_mean", "running_var", "unused"]
    affine = p.scale_bias or p.has("scale_filler") or p.has("bias_filler")
    if len(saved) == 5 and channels == 1 and not p.scale_bias:
        raise layer.error(
            "has five blobs and one channel, so nothing shows their order, which "
            "changed after NVCaffe 0.15. If the weights are from a later version, add "
            "scale_bias: true."
        )
    if len(saved) == 5 and channels > 1 and saved[4].size == 1:  # version 0.15
        order = ["weight", "bias", *order]
    elif affine or len(saved) == 5:
        order += ["weight", "bias"]
    fillers = {"weight": p.get("scale_filler"), "bias": p.get("bias_filler")}
    weights = {
        key: layer.weight(
            [1 if key == "unused" else channels],
            fillers.get(key),
            fill=float(key in ("weight", "unused")),
        )
        for key in order
    }
    del weights["unused"]
    stored, eps = USES_STORED[layer.pinned_phase], max(p.eps, 1e-5)
    momentum = round(1 - p.moving_average_fraction, 12)
    return norm_top(layer, x, weights, stored, "RestartingBatchNorm", eps, momentum)
