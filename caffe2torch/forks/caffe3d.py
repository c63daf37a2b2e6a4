"""3D-Caffe, of 3D-DSN and DenseVoxNet. Its Pooling is stock Caffe's, on more axes."""

from caffe2torch.compiler.layers.pooling import pool_tops, pool_windows
from caffe2torch.plugin import LayerContext, Traits, Value, converts


@converts("PoolingND", traits=Traits(keeps="range", tops={1: "pixels"}))
def pooling_nd(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """Pooling over two or three axes."""
    p = layer.fields.pooling_nd_param
    if p.pool == "STOCHASTIC":
        raise layer.error("can only pool by MAX or by AVE, in its fork too.")
    return pool_tops(layer, x, p.pool, pool_windows(layer, x, "pooling_nd_param"))
