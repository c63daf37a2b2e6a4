"""FlowNet 2's layers that resize a map, or prepare an input."""

from dataclasses import replace

import numpy as np

from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.plugin import (
    PLAIN,
    LayerContext,
    Message,
    Shape,
    Traits,
    Value,
    Weight,
    converts,
    dimensions,
    module,
)

RESIZES = Traits(keeps="range", bottoms={1: "size"})


@converts("Resample", traits=RESIZES)
def resample(layer: LayerContext, x: Value, like: Value | None = None) -> Value:
    """Nearest, linear or cubic resizing, at FlowNet's own positions."""
    p = layer.fields.resample_param
    if p.type == "AREA":
        raise layer.error("has the type AREA, which the fork lacks too. Use LINEAR.")
    size = _target_size(layer, x, like, p.height, p.width)
    down, across = (old / new for old, new in zip(x.shape[2:], size, strict=True))
    if p.type == "NEAREST" and max(down, across) >= 2 * min(down, across):
        raise layer.error(
            "scales one axis twice as much as the other, where the fork's NEAREST "
            "reads outside the map. Use LINEAR."
        )
    return _resized(layer, "Resample", x, like, size, p.type.lower(), p.antialias)


@converts("Downsample", traits=RESIZES)
def downsample(layer: LayerContext, x: Value, like: Value | None = None) -> Value:
    """Shrinks by weighted averages, with aligned corners. NaN counts as missing."""
    p = layer.fields.downsample_param
    size = _target_size(layer, x, like, p.top_height, p.top_width)
    axes = zip(x.shape[2:], size, strict=True)
    if size != x.shape[2:] and not all(1 < new <= old for old, new in axes):
        raise layer.error(
            f"cannot shrink {dimensions(x.shape[2:])} to {dimensions(size)}: the fork "
            "divides by zero for a larger size, and for 1. Use Resample."
        )
    return _resized(layer, "Downsample", x, like, size)


def _target_size(
    layer: LayerContext, x: Value, like: Value | None, *stated: int
) -> Shape:
    refuse_in_place(layer)
    for bottom in filter(None, (x, like)):
        layer.expect_rank(bottom, 4)
    if not (like or all(stated)):
        raise layer.error("needs a height and a width, or a second bottom.")
    return like.shape[2:] if like else stated


def _resized(
    layer: LayerContext,
    name: str,
    x: Value,
    like: Value | None,
    size: Shape,
    *how: object,
) -> Value:
    resize = module(name, None if like else size, *how)
    inputs, shape = filter(None, (x, like)), (*x.shape[:2], *size)
    return layer.module(
        resize, *inputs, shape=shape, role="resize", fixes_size=not like
    )


@converts("Accum", traits=PLAIN)
def accum(layer: LayerContext, first: Value, *others: Value) -> Value:
    """Resizes maps bilinearly to one size, and concatenates them."""
    p, maps = layer.fields.accum_param, [first, *others]
    refuse_in_place(layer)
    for x in maps:
        layer.expect_rank(x, 4)
    stated, multiple = (p.top_height, p.top_width), p.size_divisible_by
    if p.have_reference and not others:
        raise layer.error("sets have_reference, which needs a second bottom.")
    if p.have_reference:
        joined, size = maps[:-1], maps[-1].shape[2:]
        join = module("Accum", reference=True)
    else:
        joined, size = maps, tuple(max(x.shape[at] for x in maps) for at in (2, 3))
        if p.has("size_divisible_by"):
            join = module("Accum", multiple=positive(layer, p, "size_divisible_by"))
            stated = tuple(-(-n // multiple) * multiple for n in size)
        else:
            join = module("Accum", stated)
        if stated[0] > size[0] and stated[1] > size[1]:
            size = stated
    for x in joined:
        if x.shape[0] != first.shape[0]:
            raise layer.mismatch(first, x)
    shape = (first.shape[0], sum(x.shape[1] for x in joined), *size)
    return layer.module(join, *maps, shape=shape)


@converts("DataAugmentation", traits=PLAIN)
def data_augmentation(layer: LayerContext, x: Value, *coefficients: Value) -> Value:
    """What it does in deploy nets: a centre crop, and subtracting the mean."""
    p = layer.fields.augmentation_param
    layer.expect_rank(x, 4)
    size = (p.crop_height, p.crop_width)
    crops = p.has("crop_height") and p.has("crop_width")
    draws = p.augment_during_test or layer.source.phase == "train"
    generators = [k for k, (e, *_) in p.entries.items() if isinstance(e.value, Message)]
    if coefficients or len(layer.source.tops) > 1 or (crops and draws and generators):
        raise layer.error(
            "distorts its input at random, for training. Convert the deploy prototxt, "
            "and augment in your own data loader."
        )
    p.ignore(*generators, unknown_too=True)
    if crops:
        if size[0] > x.shape[2] or size[1] > x.shape[3]:
            raise layer.error(
                f"cannot crop {dimensions(size)} from {dimensions(x.shape[2:])}. Check "
                "the input's size."
            )
        crop, shape = module("ResampledCrop", size), (*x.shape[:2], *size)
        x = layer.module(crop, x, shape=shape, part="crop", fixes_size=True)
    if (mean := _mean(layer, x.shape[1])) is None:
        return x
    subtract = module("SubtractMean", mean.array.shape)
    return layer.module(subtract, x, weights={"mean": mean})


def _mean(layer: LayerContext, channels: int) -> Weight | None:
    """The blobs are a count of passes, a mean image of any size, and channel means."""
    p, saved = layer.fields.augmentation_param, layer.saved_blobs
    stated, per_pixel = p.mean, p.mean_per_pixel
    if not p.recompute_mean:
        for unused in saved:
            layer.weight(unused.shape)
        if per_pixel or len(stated) != 3:
            return None
        if channels != 3:
            raise layer.error(f"has 3 means for {channels} channels. Remove them.")
        return layer.constant(np.array(stated, np.float32).reshape(3, 1, 1))
    count = layer.weight([1], fill=p.recompute_mean)
    # A converted folder has passed this test, and keeps only the mean.
    passes, is_folder = count.array.item(), layer.supply.saved.source.manifest
    if passes < p.recompute_mean and not is_folder:
        raise layer.error(
            f"was saved after {passes:.0f} passes, so in the fork its mean still "
            f"follows the inputs. To fix the saved mean, set recompute_mean to "
            f"{max(passes, 1):.0f}."
        )
    size = (1, 1, *saved[1].shape)[-2:] if len(saved) > 1 else (1, 1)
    means = layer.weight((channels, *size)), layer.weight((channels, 1, 1))
    mean, settled = means[0 if per_pixel else 1], np.array(p.recompute_mean, np.float32)
    return replace(
        mean,
        is_buffer=True,
        inverse=lambda values, _: {mean.slot: values, count.slot: settled},
    )
