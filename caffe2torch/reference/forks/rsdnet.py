"""RSDNet."""

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.pooling import pooled


@computes("Pooling", meaning="rsdnet")
def pooling_rounded_up(layer: Context, x: Array) -> list[Array]:
    return pooled(layer, x, layer.fields.pooling_param.round_mode == "CEIL")
