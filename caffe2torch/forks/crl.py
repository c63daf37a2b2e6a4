"""CRL, the cascade for stereo."""

from caffe2torch.forks.flownet2 import check_field
from caffe2torch.plugin import PLAIN, LayerContext, Value, converts, module


@converts("Remap", traits=PLAIN)
def remap(layer: LayerContext, x: Value, positions: Value) -> Value:
    """Bilinear samples at positions in pixels, whose height and width it takes."""
    layer.expect_rank(positions, 4)
    check_field(layer, x, positions, size := positions.shape[2:])
    return layer.module(module("Remap"), x, positions, shape=(*x.shape[:2], *size))
