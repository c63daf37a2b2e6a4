"""FaceBoxes."""

from caffe2torch.forks.ssd import prior_box, prior_count, prior_grid, prior_sizes
from caffe2torch.plugin import LayerContext, Value, converts, module, topic

topic("PriorBox", "faceboxes")

TILES = {32: 16, 64: 4}  # how many squares FaceBoxes makes of a min size


@converts("PriorBox", meaning="faceboxes")
def dense_prior_box(layer: LayerContext, x: Value, image: Value) -> Value:
    """Squares are one pixel smaller, and sizes 32 and 64 are tiled."""
    sizes = prior_sizes(layer)
    if sizes["reduce_boxes"]:  # FaceBoxes has no such field, so the layer is not its
        return prior_box(layer, x, image)
    min_sizes, plain = sizes["min_sizes"], prior_count(**sizes)
    count = plain + sum(TILES.get(size, 1) - 1 for size in min_sizes)
    room = 21 + len(sizes["max_sizes"]) if len(min_sizes) == 3 else plain
    if count != room:
        raise layer.error(
            f"makes {count} priors a cell where FaceBoxes leaves room for {room}, so "
            "it has no meaning there. Sizes 32 and 64 need each other and one more "
            "min_size, and no other list of three fits."
        )
    return prior_grid(layer, module("DensePriorBox", **sizes), count, x, image)
