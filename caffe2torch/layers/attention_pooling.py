"""Pooling whose weights come from a second bottom."""

from caffe2torch.errors import dimensions
from caffe2torch.graph import Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.geometry import Window
from caffe2torch.layers.registry import converts


@converts("AttPooling")
def attention_pooling(layer: LayerContext, x: Value, attention: Value) -> Value:
    """PiCANet's weighted sum over a window around each pixel, or over the whole map."""
    p = layer.fields.att_pooling_param
    layer.expect_rank(x, 4)
    layer.expect_rank(attention, 4)
    is_global = p.att_mode == "GLOBAL"
    kernel = p.get("kernel_size", x.shape[3] if is_global else 0)
    if 0 in (kernel, p.stride, p.dilation):
        raise layer.error("needs kernel_size, stride and dilation to be 1 or more.")
    window = Window(*((n, n) for n in (kernel, p.stride, p.pad, p.dilation)))
    grid = window.positions(x.shape[2:])
    if is_global and (grid != (1, 1) or p.stride != 1):
        raise layer.error(
            f"attends globally, so it needs a stride of 1 and a map of "
            f"{dimensions(window.least_size)}, but {x.name!r} is {dimensions(x.shape)}."
        )
    needed = (x.shape[0], kernel**2, *(attention.shape[2:] if is_global else grid))
    if attention.shape != needed:
        raise layer.error(
            f"needs {attention.name!r} to be {dimensions(needed)}, but it is "
            f"{dimensions(attention.shape)}. Check kernel_size, pad and dilation."
        )
    if is_global:
        pool = module("GlobalAttentionPool", p.pad, p.dilation)
    else:
        pool = module("LocalAttentionPool", kernel, p.stride, p.pad, p.dilation)
    return layer.module(pool, x, attention, shape=(*x.shape[:2], *needed[2:]))
