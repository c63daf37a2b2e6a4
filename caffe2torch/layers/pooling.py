"""Pooling."""

from caffe2torch.graph import Module, Shape, Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.geometry import compact, per_axis
from caffe2torch.layers.registry import converts

KINDS = {"MAX": "Max", "AVE": "Avg"}


@converts("Pooling")
def pooling(layer: LayerContext, x: Value) -> Value:
    """A stock pool where that equals Caffe at every input size, else the runtime's."""
    p = layer.fields.pooling_param
    layer.expect_rank(x, 4)
    if p.pool not in KINDS:
        raise layer.error(f"uses {p.pool} pooling, which is not supported.")
    stride = per_axis(layer, p, "stride", 2, 1)
    pad = per_axis(layer, p, "pad", 2, 0)
    ceil = all((p.round_mode == "CEIL", p.ceil_mode))
    if p.global_pooling:
        if stride != (1, 1) or any(pad) or any(map(p.has, ("kernel_size", "kernel_h"))):
            raise layer.error("pools globally, so it takes no kernel, stride or pad.")
        pool = module(f"nn.Adaptive{KINDS[p.pool]}Pool2d", 1)
        shape = (*x.shape[:2], 1, 1)
        return layer.module(pool, x, shape=shape, role="pool", fixes_size=True)
    kernel = per_axis(layer, p, "kernel_size", 2, None)
    if pad[0] >= kernel[0] or pad[1] >= kernel[1]:
        raise layer.error("needs a pad that is smaller than its kernel.")
    size = pooled_size(x.shape[2:], kernel, stride, pad, ceil)
    pool = pool_module(KINDS[p.pool], kernel, stride, pad, ceil)
    return layer.module(pool, x, shape=(*x.shape[:2], *size), role="pool")


def pooled_size(
    size: Shape, kernel: Shape, stride: Shape, pad: Shape, ceil: bool
) -> Shape:
    counts = []
    for n, k, s, p in zip(size, kernel, stride, pad, strict=True):
        steps = (n + 2 * p - k + (s - 1 if ceil else 0)) // s
        counts.append(steps if any(pad) and steps * s >= n + p else steps + 1)
    return tuple(counts)


def pool_module(
    kind: str, kernel: Shape, stride: Shape, pad: Shape, ceil: bool
) -> Module:
    ceil = ceil and max(stride) > 1
    large_pad = any(2 * p > k for k, p in zip(kernel, pad, strict=True))
    # Past such a gap the last window can be empty. Torch always drops it; Caffe drops
    # at most one, and only when there is a pad.
    gaps = any(s > k for k, s in zip(kernel, stride, strict=True))
    if large_pad or (ceil and gaps):
        return module(f"{kind}Pool", kernel, stride, pad, ceil_mode=ceil)
    step = None if stride == kernel else compact(stride)
    return module(f"nn.{kind}Pool2d", compact(kernel), step, compact(pad), ceil)
