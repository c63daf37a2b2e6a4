"""RSDNet. Its other layers are DeepLab's."""

from dataclasses import replace

from caffe2torch.compiler.layers.pooling import pool_tops, pool_windows
from caffe2torch.plugin import LayerContext, Value, converts, topic

topic("Pooling", "rsdnet")


@converts("Pooling", meaning="rsdnet")
def pooling_rounded_up(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """Rounds the output's size up, whatever `ceil_mode` says."""
    p = layer.fields.pooling_param
    windows = replace(pool_windows(layer, x), ceil=p.round_mode == "CEIL")
    return pool_tops(layer, x, p.pool, windows)
