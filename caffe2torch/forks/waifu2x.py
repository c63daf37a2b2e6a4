"""waifu2x."""

from caffe2torch.compiler.ir.expressions import Index
from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.plugin import MOVES, LayerContext, Value, converts, dimensions


@converts("CropCenter", traits=MOVES)
def crop_center(layer: LayerContext, x: Value) -> Value:
    """A slice that trims both ends of each axis."""
    margins = layer.fields.crop_center_param.crop_size
    if len(margins) != len(x.shape):
        raise layer.error(
            f"needs one crop_size for each axis of {x.name!r} ({dimensions(x.shape)})."
        )
    if not any(margins):
        return x
    refuse_in_place(layer)
    shape = [size - 2 * margin for size, margin in zip(x.shape, margins, strict=True)]
    slices = tuple(slice(margin or None, -margin or None) for margin in margins)
    return layer.expression(Index(x, slices if len(slices) > 1 else slices[0]), shape)
