"""C3D, and the other forks for video."""

from caffe2torch.reference.context import Array, Context, Message, computes
from caffe2torch.reference.layers.convolution import Taps, correlate
from caffe2torch.reference.layers.pooling import pool, spans


def clip_fields(fields: Message) -> tuple[list[int], list[int]]:
    """The kernel and stride of C3D's layers: time, height and width."""
    kernel = [fields.kernel_depth, fields.kernel_size, fields.kernel_size]
    return kernel, [fields.temporal_stride, fields.stride, fields.stride]


@computes("Convolution3D")
def convolution_3d(layer: Context, x: Array) -> Array:
    p = layer.fields.convolution3d_param
    taps = Taps(*clip_fields(p), (p.temporal_pad, p.pad, p.pad), (1, 1, 1))
    return correlate(x, layer.blobs, taps, 1)


@computes("Pooling3D")
def pooling_3d(layer: Context, x: Array) -> Array:
    p = layer.fields.pooling3d_param
    return pool(
        x,
        p.pool,
        spans(x.shape[2:], *clip_fields(p), (0, p.pad, p.pad), keep_last=True),
    )
