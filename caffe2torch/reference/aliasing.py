"""Blobs that share memory."""

from caffe2torch.reader.aliasing import SHARED_MEMORY
from caffe2torch.reader.caffemodel import Array
from caffe2torch.reference.forward import Context, computes


@computes(SHARED_MEMORY)
def shared_memory(layer: Context, stale: Array, written: Array) -> Array:
    return written.reshape(stale.shape)
