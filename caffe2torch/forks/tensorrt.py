"""Darknet's ports as they are edited for TensorRT, which parses no upsample_param."""

from caffe2torch.dialects.clues import Files
from caffe2torch.net.layer import Layer
from caffe2torch.plugin import topic


def _stripped(layer: Layer, files: Files) -> str | None:
    alike = files.by_kind[layer.kind]
    if len(layer.bottoms) > 1 or any(x.fields.has("upsample_param") for x in alike):
        return None
    return "has no upsample_param, which is often removed for TensorRT"


topic(
    "Upsample",
    "tensorrt",
    doubts=[_stripped],
    choices=[
        "--dialect tensorrt: YOLO nets edited for TensorRT (it doubles each side)",
        "--dialect darknet: Darknet's ports to Caffe (it does nothing)",
        "Or give the layer its upsample_param { scale: N } back.",
    ],
    insists=True,
    origin="darknet",
)
