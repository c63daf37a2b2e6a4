"""Layers without bottoms: the model's inputs, and constants."""

from weakref import WeakKeyDictionary

from caffe2torch.graph import Value, module
from caffe2torch.layers.blobs import BlobSupply, check_size
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.declared_shapes import stated_shapes
from caffe2torch.layers.registry import converts
from caffe2torch.layers.shape_search import Shapes, ShapeSearch
from caffe2torch.reader.layer import DATA

# One search settles all the inputs that a conversion's outputs need.
_FOUND: WeakKeyDictionary[BlobSupply, dict[object, Shapes]] = WeakKeyDictionary()


@converts("Input")
def input_layer(layer: LayerContext) -> list[Value]:
    """An argument of `forward`; also the net's own `input` fields."""
    asked = layer.net, tuple(layer.options.outputs or ())
    found = _FOUND.setdefault(layer.supply, {}).setdefault(asked, {})
    names = [top.name for top in layer.source.tops]
    if not found:
        found.update(ShapeSearch(layer).shapes())
    stated_shapes(layer.source)
    for name in names:
        check_size(layer.source, f"an input {name!r}", found[name])
    return [layer.value(name, found[name]) for name in names]


@converts(DATA)
def data_layer(layer: LayerContext) -> list[Value]:
    """Arguments of `forward`, for any fork's data layer. They take prepared values."""
    tops = input_layer(layer)
    layer.fields.ignore(*layer.fields.entries, unknown_too=True)
    return tops


@converts("DummyData")
def dummy_data(layer: LayerContext) -> list[Value]:
    """A constant. With a random filler its tops are inputs instead."""
    p = layer.fields.dummy_data_param
    shapes = stated_shapes(layer.source)
    values = [filler.value for filler in p.data_filler] or [0.0]
    p.ignore("data_filler")
    if not shapes or len(values) not in (1, len(shapes)):
        raise layer.error(
            "needs one shape and filler for all its tops, or one for each."
        )
    tops = []
    for index, (top, shape) in enumerate(zip(layer.source.tops, shapes, strict=True)):
        check_size(layer.source, "a constant", shape)
        constant = module("Constant", shape, values[index % len(values)])
        part = top.name if len(shapes) > 1 else ""
        tops.append(layer.module(constant, shape=shape, part=part))
    return tops
