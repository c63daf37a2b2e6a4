"""VPGNet, which finds lanes."""

from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.plugin import MOVES, LayerContext, Value, call, converts


@converts("Tiling", traits=MOVES)
def tiling(layer: LayerContext, x: Value) -> Value:
    """`F.pixel_shuffle`."""
    side = positive(layer, layer.fields.tiling_param, "tile_dim")
    refuse_in_place(layer)
    layer.expect_rank(x, 4)
    batch, channels, height, width = x.shape
    if channels % side**2:
        raise layer.error(
            f"cannot lay {channels} channels out in tiles of {side}x{side}."
        )
    shape = (batch, channels // side**2, height * side, width * side)
    return layer.expression(call("F.pixel_shuffle", x, side), shape)
