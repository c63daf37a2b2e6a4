"""The ports of Darknet's YOLO."""

from dataclasses import replace

from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.layers.numbers import positive, shortest
from caffe2torch.compiler.layers.pooling import pool_tops, pool_windows
from caffe2torch.plugin import (
    ALIGNED,
    MOVES,
    PLAIN,
    LayerContext,
    Traits,
    Value,
    converts,
    dimensions,
    module,
    topic,
)

topic("Pooling", "darknet-tiny")


@converts("Pooling", meaning="darknet-tiny")
def pooling_with_extra_row(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """One more row and column where the kernel exceeds the stride by an odd number."""
    p, windows = layer.fields.pooling_param, pool_windows(layer, x)
    if p.global_pooling:
        raise layer.error(
            "pools globally, which in this dialect gives 2x2 for maps of even height. "
            "Give it a kernel_size and an equal stride instead."
        )
    overlap = max(windows.kernel[0] - windows.stride[0], 0)
    return pool_tops(layer, x, p.pool, replace(windows, extra=overlap % 2))


@converts("Mish", traits=ALIGNED)
def mish(layer: LayerContext, x: Value) -> Value:
    """`nn.Mish`."""
    return layer.module(module("nn.Mish"), x, role="activation")


@converts("Reorg", traits=MOVES)
def reorg(layer: LayerContext, x: Value) -> Value:
    """YOLOv2's trade of size for channels, in Darknet's order."""
    p = layer.fields.reorg_param
    refuse_in_place(layer)
    layer.expect_rank(x, 4)
    (batch, channels, height, width), step = x.shape, p.stride
    if not step:
        raise layer.error("needs reorg_param to set a stride of 1 or more.")
    if channels % step**2 or (not p.reverse and (height % step or width % step)):
        sides = "" if p.reverse else f", and sides that are multiples of {step}"
        raise layer.error(
            f"needs channels that are a multiple of {step**2}{sides}, but {x.name!r} "
            f"is {dimensions(x.shape)}."
        )
    shape = (batch, channels * step**2, height // step, width // step)
    if p.reverse:
        shape = (batch, channels // step**2, height * step, width * step)
    return layer.module(module("Reorg", step, p.reverse), x, shape=shape)


@converts("Region", traits=PLAIN)
def region(layer: LayerContext, x: Value) -> Value:
    """YOLOv2's objectness and class probabilities, as lwplw's port lays them out."""
    p = layer.fields.region_param
    refuse_in_place(layer)
    layer.expect_rank(x, 4)
    if not p.has("softmax"):
        raise layer.error(
            "does not set softmax, and its fork leaves that switch uninitialised. Set "
            "it to true, or name the blob before this layer with --output."
        )
    boxes, classes = (
        positive(layer, p, "boxes_of_each_grid"),
        positive(layer, p, "classes"),
    )
    if p.coords != 4 or x.shape[1] != boxes * (5 + classes):
        raise layer.error(
            f"needs 4 coords, and {boxes * (5 + classes)} channels for {boxes} boxes "
            f"of {classes} classes, but {x.name!r} has {x.shape[1]}."
        )
    return layer.module(module("Region", classes, p.softmax), x)


@converts("Yolov3DetectionOutput", traits=Traits(discrete=True, tops={0: "boxes"}))
def yolov3_detection_output(layer: LayerContext, first: Value, *rest: Value) -> Value:
    """YOLOv3's box decoding, and one suppression over all classes."""
    p, maps = layer.fields.yolov3_detection_output_param, (first, *rest)
    if p.gaussian_box:
        raise layer.error(
            "sets gaussian_box, which is not supported. To get the raw maps, name its "
            "bottoms with --output."
        )
    if not p.has("num_classes"):
        raise layer.error("needs num_classes.")
    classes, count = positive(layer, p, "num_classes"), positive(layer, p, "num_box")
    strides, mask = positive(layer, p, "anchors_scale"), p.mask
    if p.mask_group_num != len(maps) or len(strides) < len(maps):
        raise layer.error(
            f"has {len(maps)} bottoms, so it needs that mask_group_num and an "
            "anchors_scale for each."
        )
    biases = shortest(p.biases)
    sizes = list(zip(biases[::2], biases[1::2], strict=False))
    anchors = []
    for index, x in enumerate(maps):
        layer.expect_rank(x, 4)
        if x.shape[1] != count * (5 + classes):
            raise layer.error(
                f"needs {count * (5 + classes)} channels for {count} boxes of "
                f"{classes} classes, but {x.name!r} has {x.shape[1]}. Check num_box "
                "and num_classes."
            )
        chosen = mask[index * (len(mask) // len(maps)) :][:count]
        if len(chosen) < count or max(chosen) >= len(sizes):
            raise layer.error(
                f"needs {count} mask entries for {x.name!r}, each the index of one of "
                f"its {len(sizes)} pairs of biases."
            )
        anchors.append(tuple(sizes[at] for at in chosen))
    detect = module(
        "Yolov3DetectionOutput",
        classes,
        tuple(anchors),
        strides[: len(maps)],
        shortest(p.confidence_threshold),
        shortest(p.nms_threshold),
    )
    return layer.module(detect, *maps, shape=(1, 1, 1, 7), role="boxes")
