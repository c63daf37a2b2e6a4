"""Runs one layer's converter, and checks that nothing was dropped."""

import inspect
from collections.abc import Iterator, Sequence
from functools import lru_cache

from caffe2torch.compiler.ir.graph import Value
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import Converter
from caffe2torch.errors import ConversionError, if_misspelt
from caffe2torch.formats import schema
from caffe2torch.formats.fork_fields import FIRST_FORK_NUMBER
from caffe2torch.formats.message import Message
from caffe2torch.net.layer import Layer

# Fields that the reader has dealt with, that only training reads, or that choose
# between implementations of the same formula.
HARMLESS = frozenset(
    ("name", "type", "bottom", "top", "include", "exclude", "phase")
    + ("param", "loss_weight", "propagate_down")
    + ("engine", "force_nd_im2col")
)
_signature = lru_cache(512)(inspect.signature)


def run_converter(
    function: Converter, context: LayerContext, bottoms: Sequence[Value]
) -> tuple[Value, ...]:
    layer = context.source
    try:
        _signature(function).bind(context, *bottoms)
    except TypeError:
        raise layer.error(f"cannot take {len(bottoms)} bottoms.") from None
    layer.fields.forget_reads()
    if layer.kind != layer.type:
        layer.fields.python_param.ignore("module", "layer", "share_in_parallel")
    result = function(context, *bottoms)
    tops = (result,) if isinstance(result, Value) else tuple(result)
    if len(tops) != len(layer.tops):
        raise layer.error(f"makes {len(tops)} tops, but names {len(layer.tops)}.")
    context.supply.check_count(layer, context.weights_taken)
    return tops


def dropped_fields(layer: Layer) -> Iterator[ConversionError]:
    """After its converter: the fields that are set, unread and not harmless."""
    for message, name in list(layer.fields.unread()):
        if field := message.field(name):
            # Caffe never looks at the parameters of another stock layer type.
            foreign = name.endswith("_param") and field.number < FIRST_FORK_NUMBER
            ignored = f"{message.descriptor.name}.{name}" in schema.IGNORED_FIELDS
            if foreign or ignored or name in HARMLESS or name.endswith("filler"):
                message.ignore(name)
    for message, name in layer.fields.unread():
        yield field_error(layer, message, name)


def field_error(layer: Layer, message: Message, name: str) -> ConversionError:
    remedy = (
        " A fork's field may change the result, so the layer needs a --plugin that "
        "reads it."
    )
    if refusal := schema.refusal(message.descriptor, name):
        cause = f"sets {refusal}"
    elif message.field(name):
        cause = f"sets {name!r}, which is not supported for this layer.{remedy}"
    else:
        known = message.descriptor.fields_by_name if message.descriptor else ()
        cause = f"sets the unknown field {name!r}.{if_misspelt(name, known) or remedy}"
    return layer.error(cause, message.entries[name][0].line)
