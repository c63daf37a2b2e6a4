"""CPFP. Its loss is HED's."""

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.pspnet import spatial_product
from caffe2torch.reference.layers.pooling import pooled

computes("add_weight.addWeight")(spatial_product)


@computes("Pooling", meaning="cpfp")
def pooling_rounded_down(layer: Context, x: Array) -> list[Array]:
    return pooled(layer, x, layer.fields.pooling_param.get("round_mode") == "CEIL")
