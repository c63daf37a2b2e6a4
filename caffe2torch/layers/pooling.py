"""Pooling."""

from dataclasses import dataclass, replace

from caffe2torch.code import call, method
from caffe2torch.errors import dimensions
from caffe2torch.graph import Module, Role, Shape, Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.geometry import (
    clip_window,
    compact,
    is_given,
    paired,
    spellings,
)
from caffe2torch.layers.registry import converts

KINDS = {"MAX": "Max", "AVE": "Avg", "STOCHASTIC": "Stochastic"}
PINNED_POOLS = {"test": "WeightedPool", "train": "SampledPool"}
WINDOW_FIELDS = ("kernel_size", "stride", "pad")


@dataclass(frozen=True)
class Windows:
    kernel: Shape
    stride: Shape
    pad: Shape
    ceil: bool = True
    extra: int = 0  # more windows at the end of each axis
    bins: Shape = ()  # if given, the three sizes above follow the input's
    pad_up: bool = False

    @classmethod
    def for_bins(cls, size: Shape, bins: Shape, pad_up: bool = False) -> "Windows":
        sides = list(zip(size, bins, strict=True))
        kernel = tuple(-(-n // b) for n, b in sides)
        pad = tuple((-n % b + pad_up) // 2 for n, b in sides)
        return cls(kernel, kernel, pad, bins=bins, pad_up=pad_up)

    def counts(self, size: Shape) -> Shape:
        counts = []
        for n, k, s, p in zip(size, self.kernel, self.stride, self.pad, strict=True):
            steps = (n + 2 * p - k + (s - 1 if self.ceil else 0)) // s + self.extra
            dropped = len(size) == 2 and any(self.pad) and steps * s >= n + p
            counts.append(steps if dropped else steps + 1)
        return tuple(counts)

    def stock(self, kind: str) -> Module | None:
        """Torch's own module, if that equals Caffe at every input size."""
        if kind == "Stochastic" or self.extra:
            return None
        if self.bins:
            whole = self.bins == (1, 1)
            return module(f"nn.Adaptive{kind}Pool2d", 1) if whole else None
        axes = list(zip(self.kernel, self.stride, self.pad, strict=True))
        large_pad = any(2 * p > k for k, _, p in axes)
        # Past a gap between windows the last can be empty. Torch always drops it;
        # Caffe does so only when there is a pad.
        keeps_empty = self.ceil and not any(self.pad) and any(s > k for k, s, _ in axes)
        if large_pad or keeps_empty or (kind == "Avg" and len(axes) == 3):
            return None
        return module(
            f"nn.{kind}Pool{len(axes)}d",
            compact(self.kernel),
            None if self.stride == self.kernel else compact(self.stride),
            compact(self.pad),
            self.ceil and max(self.stride) > 1,
        )

    def runtime(self, name: str) -> Module:
        if self.bins:
            return module(name, ceil_mode=self.ceil, bins=self.bins, pad_up=self.pad_up)
        return module(name, self.kernel, self.stride, self.pad, self.ceil, self.extra)


@converts("Pooling")
def pooling(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """A stock pool where that equals Caffe at every input size, else the runtime's."""
    return _pool(layer, x, layer.fields.pooling_param.pool, _windows(layer, x))


@converts("Pooling", meaning="cpfp")
def pooling_rounded_down(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """Rounds the output's size down, whatever `ceil_mode` says."""
    p = layer.fields.pooling_param
    windows = replace(_windows(layer, x), ceil=p.get("round_mode") == "CEIL")
    return _pool(layer, x, p.pool, windows)


@converts("Pooling", meaning="darknet-tiny")
def pooling_with_extra_row(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """One more row and column where the kernel exceeds the stride by an odd number."""
    p, windows = layer.fields.pooling_param, _windows(layer, x)
    if p.global_pooling:
        raise layer.error(
            "pools globally, which in this dialect gives 2x2 for maps of even height. "
            "Give it a kernel_size and an equal stride instead."
        )
    overlap = max(windows.kernel[0] - windows.stride[0], 0)
    return _pool(layer, x, p.pool, replace(windows, extra=overlap % 2))


@converts("Pooling3D")
def pooling_3d(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """`nn.MaxPool3d`, or the runtime's pools."""
    p = layer.fields.pooling3d_param
    layer.expect_rank(x, 5)
    if p.pool == "STOCHASTIC" or (p.pool == "MAX" and p.pad):
        raise layer.error("can only pool by MAX without a pad, or by AVE.")
    return _pool(layer, x, p.pool, Windows(*clip_window(layer, p, 0)))


@converts("SPP")
def spatial_pyramid_pooling(layer: LayerContext, x: Value) -> Value:
    """Pools into 1x1, 2x2, 4x4 and more bins, then flattens and joins them."""
    p = layer.fields.spp_param
    layer.expect_rank(x, 4)
    if not p.pyramid_height or len(layer.source.tops) > 1:
        raise layer.error("needs one top, and a pyramid_height of 1 or more.")
    levels: list[Value] = []
    for level in range(p.pyramid_height):
        windows = Windows.for_bins(x.shape[2:], (2**level,) * 2, pad_up=True)
        part = f"bins{2**level}" if p.pyramid_height > 1 else ""
        levels += _pool(layer, x, p.pool, windows, part)
    if len(levels) == 1:
        return levels[0]
    joined = call("torch.cat", [method(level, "flatten", 1) for level in levels], 1)
    features = x.shape[1] * sum(level.shape[2] * level.shape[3] for level in levels)
    return layer.expression(joined, (x.shape[0], features))


def _windows(layer: LayerContext, x: Value) -> Windows:
    p = layer.fields.pooling_param
    layer.expect_rank(x, 4)
    ceil = all((p.round_mode == "CEIL", p.ceil_mode))
    whole = p.global_pooling
    if is_given(p, "bin_size"):
        p.ignore(*(name for field in WINDOW_FIELDS for name in spellings(field)))
        bins = paired(layer, p, "bin_size", None)
        if whole and bins != (1, 1):
            raise layer.error("sets both global_pooling and bins. Keep one.")
        return replace(Windows.for_bins(x.shape[2:], bins), ceil=ceil)
    stride, pad = paired(layer, p, "stride", 1), paired(layer, p, "pad", 0)
    if not whole:
        return Windows(paired(layer, p, "kernel_size", None), stride, pad, ceil)
    if stride != (1, 1) or any(pad) or is_given(p, "kernel_size"):
        raise layer.error("pools globally, so it takes no kernel, stride or pad.")
    return Windows.for_bins(x.shape[2:], (1, 1))


def _pool(
    layer: LayerContext, x: Value, how: str, windows: Windows, part: str = ""
) -> tuple[Value, ...]:
    kind = KINDS[how]
    large_pad = any(p >= k for k, p in zip(windows.kernel, windows.pad, strict=True))
    if windows.bins and (large_pad or (kind == "Stochastic" and any(windows.pad))):
        raise layer.error(
            f"cannot split {x.name!r} ({dimensions(x.shape)}) into "
            f"{dimensions(windows.bins)} bins. Use fewer, or another input size."
        )
    if large_pad and len(x.shape) == 4:
        raise layer.error("needs a pad that is smaller than its kernel.")
    if kind == "Stochastic" and any(windows.pad):
        raise layer.error("has a pad, which only MAX and AVE pooling can take.")
    shapes = [(*x.shape[:2], *windows.counts(x.shape[2:]))]
    if kind == "Max" and len(layer.source.tops) == 2 and len(x.shape) == 4:
        pool, shapes = windows.runtime("MaxPoolWithMask"), shapes * 2
    elif kind == "Stochastic" and layer.pinned_phase:
        pool = windows.runtime(PINNED_POOLS[layer.pinned_phase])
    else:
        pool = windows.stock(kind) or windows.runtime(f"{kind}Pool")
    # ParseNet's rounding can make fewer bins than were asked for, and has no kernel.
    fixed = windows.bins == (1, 1) or windows.pad_up
    role: Role = "pool" if fixed or not windows.bins else "layer"
    return layer.node([x], shapes, role, part, module=pool, fixes_size=fixed)
