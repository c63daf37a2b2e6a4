"""CEDN."""

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.deconvnet import unpooled


@computes("UNPOOLING", meaning="cedn")
def cedn_unpooling(layer: Context, x: Array, mask: Array | None = None) -> Array:
    return unpooled(layer, x, mask, grows=False)
