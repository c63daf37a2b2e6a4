"""Layers whose tops are the model's inputs."""

from caffe2torch.graph import Value
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converts


@converts("Input")
def input_layer(layer: LayerContext) -> list[Value]:
    """An argument of `forward`; also the net's own `input` fields."""
    names = [top.name for top in layer.source.tops]
    shapes = [shape.dim for shape in layer.fields.input_param.shape]
    if len(shapes) not in (0, 1, len(names)):
        raise layer.error(f"gives {len(shapes)} shapes for {len(names)} tops.")
    known = dict(zip(names, shapes * len(names), strict=False))
    known.update(layer.options.input_shapes or {})
    for name in names:
        if name not in known:
            raise layer.error(
                f"gives no shape for {name!r}. Pass --input-shape {name}=N,C,H,W."
            )
    return [layer.value(name, known[name]) for name in names]
