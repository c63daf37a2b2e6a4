"""CPFP. Its loss is HED's."""

from dataclasses import replace

from caffe2torch.compiler.layers.pooling import pool_tops, pool_windows
from caffe2torch.forks.pspnet import spatial_product
from caffe2torch.plugin import ALIGNED, LayerContext, Value, converts, topic

topic("Pooling", "cpfp")
topic("SigmoidCrossEntropyLoss", "cpfp")


@converts("Pooling", meaning="cpfp")
def pooling_rounded_down(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """Rounds the output's size down, whatever `ceil_mode` says."""
    p = layer.fields.pooling_param
    windows = replace(pool_windows(layer, x), ceil=p.get("round_mode") == "CEIL")
    return pool_tops(layer, x, p.pool, windows)


@converts("add_weight.addWeight", traits=ALIGNED)
def add_weight(layer: LayerContext, x: Value, weights: Value) -> Value:
    """Every channel times a one-channel map."""
    layer.fields.ignore("python_param")  # it never reads its param_str
    return spatial_product(layer, x, weights)
