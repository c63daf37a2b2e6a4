"""Runs each needed layer's function, and joins their nodes into a graph."""

from functools import partial

from caffe2torch.dialects import Dialect, DialectQuestion
from caffe2torch.errors import ConversionError
from caffe2torch.graph import Graph, Node, Value
from caffe2torch.layers.blobs import BlobSupply
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.dispatch import dropped_fields, function_for, run_function
from caffe2torch.layers.plugins import Plugins, activate_plugins
from caffe2torch.layers.survey import find_misfit, scratch_copy
from caffe2torch.layers.unknown import check_types
from caffe2torch.options import Options
from caffe2torch.reader.net import Blob, Layer, Net


def build_graph(
    net: Net, supply: BlobSupply, dialect: Dialect, options: Options
) -> Graph:
    plugins = activate_plugins(options.plugins)
    dialect.plugged = plugins.formulas
    outputs = net.outputs(options.outputs)
    layers = net.needed_for(outputs)
    check_types(layers, plugins, supply.saved)
    untouched = scratch_copy(supply.saved)
    look_for_misfit = partial(find_misfit, net, untouched, options, plugins, layers)
    values: dict[Blob, Value] = {}
    nodes: list[Node] = []
    tops: dict[Layer, tuple[Value, ...]] = {}
    for layer in layers:
        context = LayerContext(layer, net, options, dialect, supply)
        try:
            tops[layer] = _convert(context, [values[b] for b in layer.bottoms], plugins)
        except DialectQuestion:
            raise
        except ConversionError:
            misfit = look_for_misfit()
            if misfit and misfit.layer is layer:
                raise ConversionError(misfit.text) from None
            raise
        values.update(zip(layer.tops, tops[layer], strict=True))
        nodes += context.nodes
    # A layer that was not asked for can show that those that were have another meaning.
    skipped = any(x.bottoms and x.tops and x not in tops for x in net.layers)
    if skipped and not options.dialect and (misfit := look_for_misfit()):
        raise ConversionError(
            f"{misfit.text}\nThat also changes the outputs that you asked for. To keep "
            "stock Caffe's meaning, pass --dialect bvlc."
        )
    returned = {blob.name: values[blob] for blob in outputs}
    needed, kept = set(returned.values()), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    needed.difference_update(value for node in nodes for value in node.outputs)
    inputs = tuple(dict.fromkeys(v for v in values.values() if v in needed))
    return Graph(inputs, tuple(reversed(kept)), returned, tops)


def _convert(
    context: LayerContext, bottoms: list[Value], plugins: Plugins
) -> tuple[Value, ...]:
    layer = context.source
    function = function_for(layer, context.dialect.meaning(layer.kind, layer), plugins)
    tops = run_function(function, context, bottoms)
    for error in dropped_fields(layer):
        raise error
    return tops
