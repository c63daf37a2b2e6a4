"""OpenSALICON's Python layers."""

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.pspnet import resize


@computes("custom_interpolation_layer.custom_interpolation_layer")
def interpolation(layer: Context, x: Array) -> Array:
    sides = layer.fields.python_param.param_str.split(",")[2:]
    return resize(x, [int(side) for side in sides])
