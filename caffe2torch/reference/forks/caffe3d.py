"""3D-Caffe, of 3D-DSN and DenseVoxNet."""

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.pooling import pooling


@computes("PoolingND")
def pooling_nd(layer: Context, x: Array) -> list[Array]:
    return pooling(layer, x, block="pooling_nd_param")
