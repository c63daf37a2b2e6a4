"""Xilinx's Caffe. Its BatchNorm is that of NVCaffe 0.15."""

import numpy as np

from caffe2torch.compiler.layers.geometry import compact
from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.plugin import LayerContext, Traits, Value, converts, layer_type, module

layer_type(
    "FixedNeuron",
    refusal="it rounds to fixed point, as Xilinx's quantizer does. Convert the float "
    "prototxt and caffemodel that were its input",
)


@converts("DeephiResize", traits=Traits(keeps="range"))
def deephi_resize(layer: LayerContext, x: Value) -> Value:
    """OpenCV's nearest or bilinear resizing, by factors or to a size."""
    p = layer.fields.deephi_resize_param
    layer.expect_rank(x, 4)
    for first, second in (("new_height", "new_width"), ("scale_h", "scale_w")):
        if p.has(first) != p.has(second):
            raise layer.error(f"needs both {first} and {second}, or neither.")
    mode, size = p.resize_type.lower(), None
    if p.has("new_height"):
        p.ignore("scale_h", "scale_w")
        size = p.new_height, p.new_width
        sides = np.array(size)
        resize = module("OpenCVResize", size, mode=mode)
    else:
        scale = positive(layer, p, "scale_h"), positive(layer, p, "scale_w")
        sides = np.multiply(x.shape[2:], scale, dtype=np.float32)
        resize = module("OpenCVResize", scale=scale, mode=mode)
        if set(scale) <= {1, 2, 4, 8, 16}:
            resize = module("nn.Upsample", None, compact(tuple(map(int, scale))), mode)
    shape = (*x.shape[:2], *(int(min(n, 2**31)) for n in sides))
    return layer.module(resize, x, shape=shape, role="resize", fixes_size=bool(size))
