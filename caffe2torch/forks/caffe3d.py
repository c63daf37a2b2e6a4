"""3D-Caffe, of 3D-DSN and DenseVoxNet. Its Pooling is stock Caffe's, on more axes."""

import numpy as np

from caffe2torch.compiler.layers.pooling import pool_tops, pool_windows
from caffe2torch.compiler.lowering.fillers import bilinear_taps
from caffe2torch.compiler.lowering.registry import fills
from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Array
from caffe2torch.plugin import (
    LayerContext,
    Message,
    Shape,
    Traits,
    Value,
    converts,
    dimensions,
)


@converts("PoolingND", traits=Traits(keeps="range", tops={1: "pixels"}))
def pooling_nd(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """Pooling over two or three axes."""
    p = layer.fields.pooling_nd_param
    if p.pool == "STOCHASTIC":
        raise layer.error("can only pool by MAX or by AVE, in its fork too.")
    return pool_tops(layer, x, p.pool, pool_windows(layer, x, "pooling_nd_param"))


@fills("bilinear_3D")
def trilinear(filler: Message, shape: Shape) -> Array:
    """The bilinear filler on three axes, with the centre that older Caffes gave it."""
    if len(shape) != 5 or len(set(shape[2:])) > 1:
        raise ConversionError(
            f"The bilinear_3D filler on line {filler.line} needs a cubic kernel, but "
            f"its blob is {dimensions(shape)}. Give a volume's shape with "
            "--input-shape, or change the kernel or the filler."
        )
    taps = bilinear_taps(shape[2], centred=False)
    return np.full(shape, np.multiply.outer(taps, np.outer(taps, taps)), np.float32)
