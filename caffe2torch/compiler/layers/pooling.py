"""Pooling."""

from dataclasses import dataclass, replace

from caffe2torch.compiler.ir.expressions import call, method
from caffe2torch.compiler.ir.graph import Module, Role, Value, module
from caffe2torch.compiler.layers.geometry import compact, is_given, paired, spellings
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.errors import dimensions
from caffe2torch.formats.arrays import Shape
from caffe2torch.formats.message import Message
from caffe2torch.net.traits import PLAIN, Sliding, Traits

POOLS = {"MAX": "MaxPool", "AVE": "AvgPool", "STOCHASTIC": "StochasticPool"}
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
    keep_last: bool = False  # even if it starts in the pad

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
            dropped = not self.keep_last and any(self.pad) and steps * s >= n + p
            counts.append(steps if dropped else steps + 1)
        return tuple(counts)

    def stock(self, kind: str) -> Module | None:
        """Torch's own module, if that equals Caffe at every input size."""
        if kind == "StochasticPool" or self.extra:
            return None
        if self.bins:
            whole = max(self.bins) == 1
            return module(f"nn.Adaptive{kind}{len(self.bins)}d", 1) if whole else None
        axes = list(zip(self.kernel, self.stride, self.pad, strict=True))
        large_pad = any(2 * p > k for k, _, p in axes)
        # Past a gap between windows the last can be empty. Torch always drops it;
        # Caffe does so only when there is a pad.
        keeps_empty = self.ceil and not any(self.pad) and any(s > k for k, s, _ in axes)
        if large_pad or keeps_empty or (kind == "AvgPool" and len(axes) == 3):
            return None
        return module(
            f"nn.{kind}{len(axes)}d",
            compact(self.kernel),
            None if self.stride == self.kernel else compact(self.stride),
            compact(self.pad),
            self.ceil and max(self.stride) > 1,
        )

    def runtime(self, name: str) -> Module:
        if self.bins:
            return module(name, ceil_mode=self.ceil, bins=self.bins, pad_up=self.pad_up)
        pool = module(name, self.kernel, self.stride, self.pad, self.ceil, self.extra)
        return pool.given(keep_last=self.keep_last)


def _traits(fields: Message) -> Traits:
    how = fields.pooling_param.pool
    return Traits(
        random="train" if how == "STOCHASTIC" else None,
        keeps="values" if how == "MAX" else "range",
        pixels=Sliding("pooling_param"),
        tops={1: "pixels"},
    )


@converts("Pooling", traits=_traits)
def pooling(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """A stock pool where that equals Caffe at every input size, else the runtime's."""
    return pool_tops(layer, x, layer.fields.pooling_param.pool, pool_windows(layer, x))


@converts("SPP", traits=PLAIN)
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
        levels += pool_tops(layer, x, p.pool, windows, part)
    if len(levels) == 1:
        return levels[0]
    joined = call("torch.cat", [method(level, "flatten", 1) for level in levels], 1)
    features = x.shape[1] * sum(level.shape[2] * level.shape[3] for level in levels)
    return layer.expression(joined, (x.shape[0], features))


def pool_windows(
    layer: LayerContext, x: Value, block: str = "pooling_param"
) -> Windows:
    p, axes = getattr(layer.fields, block), len(x.shape) - 2
    layer.expect_rank(x, *[4] if is_given(p, "bin_size") else [4, 5])
    if layer.axis(p.axis, x) != 1:
        raise layer.error("can only pool the axes after the channels. Remove `axis`.")
    ceil = all((p.round_mode == "CEIL", p.ceil_mode, not p.torch_pooling))
    whole = p.global_pooling
    if is_given(p, "bin_size"):
        p.ignore(*(name for field in WINDOW_FIELDS for name in spellings(field)))
        bins = paired(layer, p, "bin_size", None)
        if whole and bins != (1, 1):
            raise layer.error("sets both global_pooling and bins. Keep one.")
        return replace(Windows.for_bins(x.shape[2:], bins), ceil=ceil)
    stride, pad = paired(layer, p, "stride", 1, axes), paired(layer, p, "pad", 0, axes)
    if not whole:
        return Windows(paired(layer, p, "kernel_size", None, axes), stride, pad, ceil)
    if max(stride) > 1 or any(pad) or is_given(p, "kernel_size"):
        raise layer.error("pools globally, so it takes no kernel, stride or pad.")
    return Windows.for_bins(x.shape[2:], (1,) * axes)


def pool_tops(
    layer: LayerContext, x: Value, how: str, windows: Windows, part: str = ""
) -> tuple[Value, ...]:
    kind = POOLS[how]
    large_pad = any(p >= k for k, p in zip(windows.kernel, windows.pad, strict=True))
    if windows.bins and (large_pad or (kind == "StochasticPool" and any(windows.pad))):
        raise layer.error(
            f"cannot split {x.name!r} ({dimensions(x.shape)}) into "
            f"{dimensions(windows.bins)} bins. Use fewer, or another input size."
        )
    if large_pad and not windows.keep_last:
        raise layer.error("needs a pad that is smaller than its kernel.")
    if kind == "StochasticPool" and (any(windows.pad) or len(x.shape) > 4):
        raise layer.error(
            "has a pad or a volume, which only MAX and AVE pooling can take."
        )
    shapes = [(*x.shape[:2], *windows.counts(x.shape[2:]))]
    if kind == "MaxPool" and len(layer.source.tops) == 2 and not windows.keep_last:
        pool, shapes = windows.runtime("MaxPoolWithMask"), shapes * 2
    elif kind == "StochasticPool" and layer.pinned_phase:
        pool = windows.runtime(PINNED_POOLS[layer.pinned_phase])
    else:
        pool = windows.stock(kind) or windows.runtime(kind)
    # ParseNet's rounding can make fewer bins than were asked for, and has no kernel.
    fixed = set(windows.bins) == {1} or windows.pad_up
    role: Role = "pool" if fixed or not windows.bins else "layer"
    resizes = None if windows.bins else windows.counts
    return layer.node(
        [x], shapes, role, part, module=pool, fixes_size=fixed, resizes=resizes
    )
