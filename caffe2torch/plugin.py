"""What a plug-in file imports to add a layer type. See docs/plugins.md."""

from caffe2torch.code import call, method, operator
from caffe2torch.graph import Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converts
from caffe2torch.reference.forward import Context, computes

__all__ = [
    "Context",
    "LayerContext",
    "Value",
    "call",
    "computes",
    "converts",
    "method",
    "module",
    "operator",
]
