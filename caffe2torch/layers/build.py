"""Runs each needed layer's function, and checks that nothing was dropped."""

import inspect
from collections.abc import Iterator, Sequence
from functools import cache

from caffe2torch.dialects import STOCK, Dialect
from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.graph import Graph, Node, Value
from caffe2torch.layers.blobs import BlobSupply
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converters
from caffe2torch.options import Options
from caffe2torch.reader.message import Message
from caffe2torch.reader.net import Blob, Layer, Net
from caffe2torch.reader.schema import FIRST_FORK_NUMBER

# Fields that the reader has dealt with, that only training reads, or that choose
# between implementations of the same formula.
HARMLESS = frozenset(
    ("name", "type", "bottom", "top", "include", "exclude", "phase")
    + ("param", "loss_weight", "propagate_down")
    + ("engine", "force_nd_im2col", "strict_dim")
    + ("forward_type", "backward_type", "forward_math", "backward_math")
)
_signature = cache(inspect.signature)


def build_graph(
    net: Net, supply: BlobSupply, dialect: Dialect, options: Options
) -> Graph:
    outputs = net.outputs(options.outputs)
    layers = net.needed_for(outputs)
    _check_types(layers)
    values: dict[Blob, Value] = {}
    nodes: list[Node] = []
    tops: dict[Layer, tuple[Value, ...]] = {}
    for layer in layers:
        context = LayerContext(layer, net, options, dialect, supply)
        tops[layer] = _convert(context, [values[blob] for blob in layer.bottoms])
        values.update(zip(layer.tops, tops[layer], strict=True))
        nodes += context.nodes
    returned = {blob.name: values[blob] for blob in outputs}
    needed, kept = set(returned.values()), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    needed.difference_update(value for node in nodes for value in node.outputs)
    inputs = tuple(dict.fromkeys(v for v in values.values() if v in needed))
    return Graph(inputs, tuple(reversed(kept)), returned, tops)


def _check_types(layers: Sequence[Layer]) -> None:
    first_of_type = {layer.kind: layer for layer in reversed(layers)}
    unknown = [
        str(layer.error(f"is of an unknown type.{did_you_mean(name, converters())}"))
        for name, layer in reversed(first_of_type.items())
        if name not in converters()
    ]
    if unknown:
        remedy = "To convert the part before, name its last blob with --output."
        raise ConversionError("\n".join([*unknown, remedy]))


def _convert(context: LayerContext, bottoms: list[Value]) -> tuple[Value, ...]:
    layer = context.source
    meanings = converters()[layer.kind]
    meaning = context.dialect.meaning(layer.kind, layer)
    function = meanings.get(meaning) or meanings[STOCK]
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
    for message, name in _dropped(layer.fields):
        line = message.entries[name][0].line
        if message.field(name):
            cause = f"sets {name!r}, which is not supported for this layer."
        else:
            known = message.descriptor.fields_by_name if message.descriptor else ()
            cause = f"sets the unknown field {name!r}.{did_you_mean(name, known)}"
        raise layer.error(f"{cause} Remove it if it does not affect the result.", line)
    return tops


def _dropped(fields: Message) -> Iterator[tuple[Message, str]]:
    """The fields that are set, unread and not known to be harmless."""
    for message, name in list(fields.unread()):
        if field := message.field(name):
            # Caffe never looks at the parameters of another stock layer type.
            foreign = name.endswith("_param") and field.number < FIRST_FORK_NUMBER
            if foreign or name in HARMLESS or name.endswith("filler"):
                message.ignore(name)
    return fields.unread()
