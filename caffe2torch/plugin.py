"""What a fork's file or a plug-in imports to add layer types. See docs/plugins.md."""

from caffe2torch.compiler.ir.expressions import call, method, operator
from caffe2torch.compiler.ir.graph import Affine, Module, Value, Weight, module
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts, layer_type
from caffe2torch.dialects.topics import topic
from caffe2torch.errors import dimensions
from caffe2torch.formats.arrays import Shape
from caffe2torch.formats.message import Message
from caffe2torch.net.traits import (
    AFFINE,
    ALIGNED,
    CLASS_LOSS,
    CLASS_METRIC,
    LOSS,
    MOVES,
    PLAIN,
    Sliding,
    Traits,
)
from caffe2torch.reference.context import Context, computes

__all__ = [
    "AFFINE",
    "ALIGNED",
    "CLASS_LOSS",
    "CLASS_METRIC",
    "LOSS",
    "MOVES",
    "PLAIN",
    "Affine",
    "Context",
    "LayerContext",
    "Message",
    "Module",
    "Shape",
    "Sliding",
    "Traits",
    "Value",
    "Weight",
    "call",
    "computes",
    "converts",
    "dimensions",
    "layer_type",
    "method",
    "module",
    "operator",
    "topic",
]
