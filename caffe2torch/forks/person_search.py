"""The Caffe of person search, which grew out of TSN's."""

from caffe2torch.compiler.layers.bottoms import four_axes
from caffe2torch.dialects.clues import net_sets
from caffe2torch.plugin import LayerContext, Value, call, converts, operator, topic

topic("Normalize", "person-search", hints=[(net_sets("mem_param"), "person-search")])


@converts("Normalize", meaning="person-search")
def sample_normalize(layer: LayerContext, x: Value) -> Value:
    """Unit length for each whole sample, with neither a scale nor an eps."""
    x = four_axes(layer, x)
    length = call("torch.linalg.vector_norm", x, dim=(1, 2, 3), keepdim=True)
    return layer.expression(operator("/", x, length), x.shape)
