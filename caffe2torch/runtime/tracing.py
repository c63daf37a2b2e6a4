"""What lets `torch.fx` trace a model whose layers look at their inputs' sizes."""

from functools import wraps
from typing import Any

import torch


def fx_leaf(layer: Any) -> Any:
    """Has `torch.fx` record a layer as one call, as it does torch's own."""
    forward = layer.forward

    @wraps(forward)
    def call(self: Any, *inputs: Any, **named: Any) -> Any:
        for x in inputs:
            tracer: Any = isinstance(x, torch.fx.Proxy) and x.tracer
            if tracer and (path := tracer.path_of_module(self)):
                return tracer.create_proxy("call_module", path, inputs, named)
        return forward(self, *inputs, **named)

    layer.forward = call
    return layer
