"""The refusal of layer types that have no converter: why, and how to add one."""

from caffe2torch.compiler.lowering.registry import Registry
from caffe2torch.compiler.lowering.skeleton import skeleton
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.errors import ConversionError, if_misspelt
from caffe2torch.net.layer import Layer

MOST_TYPES, MOST_SKELETONS = 50, 3  # in one message


def check_types(sources: Sources) -> None:
    unknown = first_of_unknown_types(sources)
    if not unknown:
        return
    lines = [str(type_error(layer, sources.registry)) for layer in unknown[:MOST_TYPES]]
    if len(unknown) > MOST_TYPES:
        lines.append(f"{len(unknown) - MOST_TYPES} more types are unknown too.")
    lines += [
        "To convert the part before, name its last blob with --output.",
        "To add a type, complete this file and pass it with --plugin:",
        "",
        *skeleton(unknown[:MOST_SKELETONS], sources),
    ]
    raise ConversionError("\n".join(lines))


def first_of_unknown_types(sources: Sources) -> list[Layer]:
    first: dict[str, Layer] = {}
    for layer in sources.needed:
        if not (layer.is_input or layer.kind in sources.registry.converters):
            first.setdefault(layer.kind, layer)
    return list(first.values())


def type_error(layer: Layer, registry: Registry) -> ConversionError:
    if layer.kind in registry.refusals:
        return layer.error(f"is not supported: {registry.refusals[layer.kind]}.")
    # Parameters that no known type has show that this is another layer, not a slip.
    is_foreign = any(not layer.fields.field(name) for name in layer.fields.entries)
    hint = "" if is_foreign else if_misspelt(layer.kind, registry.converters)
    if layer.type == "Python":
        return layer.error(f"is of the unknown Python class {layer.kind!r}.{hint}")
    return layer.error(f"is of an unknown type.{hint}")
