"""`--output @LAYER`: a layer's top, before later layers change it in place."""

from collections.abc import Iterable

from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.message import Message
from caffe2torch.net.layer import made_up_layer

TAP = "LayerOutput"  # the type of the step that copies it


def with_taps(
    layers: list[Message], outputs: Iterable[str], file: SourceFile
) -> list[Message]:
    """The layers, with a step after each named one whose top is `@LAYER`."""
    blobs = {top for layer in layers for top in layer.top}
    wanted = {name for name in outputs if name[:1] == "@" and name not in blobs}
    found = []
    for layer in layers:
        found.append(layer)
        if (name := f"@{layer.name}") in wanted and layer.top:
            wanted.remove(name)
            found.append(made_up_layer(name, TAP, layer.top[:1], name, layer.line))
    for name in sorted(wanted):
        raise ConversionError(
            f"{file} has no layer {name[1:]!r} with a top in this phase."
            + did_you_mean(name, (f"@{layer.name}" for layer in layers))
        )
    return found
