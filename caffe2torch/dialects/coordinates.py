"""The offsets of a coordinate-mapped crop, which follow from the graph alone."""

from fractions import Fraction
from typing import Any, NamedTuple

from caffe2torch.formats.message import Message
from caffe2torch.net.layer import Layer
from caffe2torch.net.net import Net
from caffe2torch.net.traits import Sliding


class Axis(NamedTuple):
    """Pixel i is centred at `step * i + start`."""

    step: Fraction = Fraction(1)
    start: Fraction = Fraction(0)


class Grid(NamedTuple):
    """Where a blob's rows and columns lie in the earliest blob that they map to."""

    origin: str
    axes: tuple[Axis, ...] = (Axis(), Axis())
    binned: "Grid | None" = None  # what was pooled into bins to make the origin


def mapped_offsets(net: Net) -> dict[Layer, tuple[int, ...] | str]:
    """The offsets of each crop that has no crop_param, or else why it has none."""
    grids: dict[str, Grid] = {}
    found: dict[Layer, tuple[int, ...] | str] = {}
    for layer in net.layers:
        bottoms = [grids[bottom.name] for bottom in layer.bottoms]
        grid, pixels = None, layer.traits.pixels
        window = pixels if isinstance(pixels, Sliding) else None
        if pixels == "cropped" and len(bottoms) == 2:
            if not layer.fields.has("crop_param"):
                found[layer] = _offsets(*bottoms)
                grid = None if isinstance(found[layer], str) else bottoms[1]
        elif layer.needs(1) == "size" and window and len(bottoms) == 2:
            # Its window follows the input's size, and cancels that of pooling by bins.
            undoes = bottoms[0] == Grid(bottoms[0].origin, binned=bottoms[1])
            grid = bottoms[1] if undoes else None
        elif bottoms and pixels:
            grid = _moved(layer, window, bottoms[0]) if window else bottoms[0]
        binned = bottoms[0] if bottoms and window and not window.enlarges else None
        for top in layer.tops:  # the forks pass over layers that work in place
            grids.setdefault(top.name, grid or Grid(top.name, binned=binned))
    return found


def _offsets(data: Grid, reference: Grid) -> tuple[int, ...] | str:
    if data.origin != reference.origin:
        return (
            f"its bottoms map back only to {data.origin!r} and to {reference.origin!r}"
        )
    offsets = []
    for have, want in zip(data.axes, reference.axes, strict=True):
        offset = (want.start - have.start) / have.step
        if have.step != want.step:
            return "its bottoms have unequal strides"
        if offset < 0 or offset.denominator != 1:
            return f"the offset would be {'negative' if offset < 0 else 'fractional'}"
        offsets.append(int(offset))
    return tuple(offsets)


def _moved(layer: Layer, window: Sliding, grid: Grid) -> Grid | None:
    """None where the window is unknown, or depends on the input's size."""
    block, enlarges, prefix = window
    p = layer.fields.get(block)
    if p is None:
        return None
    axes = []
    for index, (step, start) in enumerate(grid.axes):
        kernel = _field(p, f"{prefix}kernel_size", index, 0)
        stride = _field(p, f"{prefix}stride", index, 1)
        dilation = 1
        for spelling in ("dilation", "hole", "filter_stride"):
            dilation = _field(p, spelling, index, dilation)
        if not kernel or not stride:
            return None
        pad = _field(p, f"{prefix}pad", index, 0)
        centre = Fraction(dilation * (kernel - 1), 2) - pad
        if enlarges:
            axes.append(Axis(step / stride, start - step * centre / stride))
        else:
            axes.append(Axis(step * stride, start + step * centre))
    return grid._replace(axes=tuple(axes))


def _field(p: Message, name: str, axis: int, default: int) -> int:
    for spelling in (f"{name.removesuffix('_size')}_{'hw'[axis]}", name):
        values: list[Any] = p.all(spelling) if p.field(spelling) else []
        if values:
            return int(values[min(axis, len(values) - 1)])
    return default
