"""The step that the reader adds where Caffe's blobs share memory."""

import math

from caffe2torch.code import method
from caffe2torch.graph import Value
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converts
from caffe2torch.reader.aliasing import SHARED_MEMORY


@converts(SHARED_MEMORY)
def shared_memory(layer: LayerContext, stale: Value, written: Value) -> Value:
    """No Caffe layer: the effect of an in-place layer on another view of its blob."""
    if math.prod(stale.shape) != math.prod(written.shape):
        raise layer.error(
            f"stands for the memory that {stale.name!r} shares with a blob that is "
            "resized in place. Give that layer a top of its own."
        )
    return layer.expression(
        method(written, "reshape_as", stale), stale.shape, "reshape"
    )
