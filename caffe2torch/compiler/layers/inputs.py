"""Where data enters and leaves a net: inputs, data layers, constants and sinks."""

from caffe2torch.compiler.ir.graph import Value, module
from caffe2torch.compiler.lowering.blobs import check_size
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts, layer_type
from caffe2torch.formats.message import Message
from caffe2torch.net.declared_shapes import stated_shapes
from caffe2torch.net.traits import PLAIN, Traits

layer_type("Input", traits=Traits(data="declared"))
layer_type("Data", traits=Traits(data="records", tops={1: "classes"}))
layer_type("ImageData", "WindowData", traits=Traits(data="images", tops={1: "classes"}))
layer_type("MemoryData", traits=Traits(data="arrays", tops={1: "classes"}))
layer_type("HDF5Data", traits=Traits(data="arrays"))
layer_type("Silence", traits=Traits(sink="discards"))
layer_type("HDF5Output", traits=Traits(sink="writes"))


def _dummy_traits(fields: Message) -> Traits:
    fillers = fields.dummy_data_param.data_filler
    return (
        PLAIN if all(x.type == "constant" for x in fillers) else Traits(data="arrays")
    )


@converts("DummyData", traits=_dummy_traits)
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
