"""MSRNet."""

from caffe2torch.compiler.layers.losses import old_sigmoid_loss
from caffe2torch.dialects.clues import Files
from caffe2torch.forks.pspnet import cropped_planes, interp, interp_target
from caffe2torch.net.layer import Layer
from caffe2torch.plugin import LayerContext, Value, converts, module, topic


def _own_output(layer: Layer, files: Files) -> str | None:
    """MSRNet's prototxt is not among the known nets, but its demo names this blob."""
    if files.once(_has_final_fusion):
        return "is in a net with MSRNet's output, 'final_fusion'"
    return None


def _has_final_fusion(files: Files) -> bool:
    return any(top.name == "final_fusion" for top in files.net.flow.makers)


topic(
    "Interp",
    "msrnet",
    doubts=[_own_output],
    choices=[
        "--dialect msrnet: MSRNet (only the first corner is aligned)",
        "--dialect pspnet: PSPNet, DeepLab and the other forks (both corners are)",
    ],
)
topic("SigmoidCrossEntropyLoss", "msrnet")


@converts("Interp", meaning="msrnet")
def interp_even(layer: LayerContext, x: Value, like: Value | None = None) -> Value:
    """Bilinear resizing in which only the first corner is aligned."""
    p = layer.fields.interp_param
    if like or any((p.is_seglabel, p.use_blob_size)):  # these come from other forks
        return interp(layer, x, like)
    x = cropped_planes(layer, x)
    zoom, shrink, size = interp_target(layer)
    odd = x.shape[2] % 2
    if odd in x.shape[2:]:
        raise layer.error("cannot resize a single row or column in this dialect.")
    size_out = size or [(n - odd) // shrink * zoom for n in x.shape[2:]]
    shape = (*x.shape[:2], *(n + odd for n in size_out))
    resize = module("InterpEven", zoom, shrink, size)
    return layer.module(resize, x, shape=shape, role="resize")


@converts("SigmoidCrossEntropyLoss", meaning="msrnet")
def msrnet_sigmoid_loss(layer: LayerContext, logits: Value, labels: Value) -> Value:
    """Positives count ten times."""
    return old_sigmoid_loss(layer, logits, labels, class_weights=(1, 10))
