"""CED, the crisp edge detector."""

from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.plugin import MOVES, LayerContext, Value, converts, module


@converts("PeriodicShuffle", traits=MOVES)
def periodic_shuffle(layer: LayerContext, x: Value) -> Value:
    """Depth to space, with the output's channel varying fastest."""
    p = layer.fields.periodic_shuffle_param
    layer.expect_rank(x, 4)
    refuse_in_place(layer)
    batch, channels, height, width = x.shape
    factor = p.group_size
    if channels != p.num_output * factor**2:
        raise layer.error(
            f"needs both num_output and group_size, so that num_output * group_size^2 "
            f"is {channels}, the channels of {x.name!r}."
        )
    shape = (batch, p.num_output, height * factor, width * factor)
    return layer.module(module("PeriodicShuffle", factor), x, shape=shape)
