"""The refusal of layer types that have no function: why, and how to add one."""

from collections.abc import Iterable, Sequence

from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.layers.dispatch import is_known
from caffe2torch.layers.plugins import Plugins
from caffe2torch.layers.registry import converters
from caffe2torch.layers.skeleton import skeleton
from caffe2torch.reader.net import Layer
from caffe2torch.reader.weights import SavedWeights

MOST_TYPES, MOST_SKELETONS = 50, 3  # in one message

_UNCHECKED = "so there are no values to hold a port to"
# Types of published forks that are left out, and why.
UNSUPPORTED = {
    ("RAT", "EltwiseAdv", "GroupNorm"): f"its fork runs it only in CUDA, {_UNCHECKED}",
    (
        *("NdConvolution", "NdPooling"),
        *("CuDNNBatchNorm", "CuDNNConvolution", "CuDNNDeConvolution"),
    ): f"its fork runs it only through cuDNN, {_UNCHECKED}",
    ("AnnotatedData", "MultiBoxLoss", "DetectionEvaluate"): (
        "it belongs to SSD's training and scoring. Convert the deploy prototxt"
    ),
    (
        "rpn.anchor_target_layer.AnchorTargetLayer",
        "rpn.proposal_target_layer.ProposalTargetLayer",
    ): "it samples training targets at random. Convert the test prototxt",
    ("DenseCRF",): "it is DeepLab's post-processing of the scores in its first bottom",
}


def check_types(layers: Sequence[Layer], plugins: Plugins, saved: SavedWeights) -> None:
    unknown = first_of_unknown_types(layers, plugins)
    if not unknown:
        return
    lines = [str(type_error(layer, plugins)) for layer in unknown[:MOST_TYPES]]
    if len(unknown) > MOST_TYPES:
        lines.append(f"{len(unknown) - MOST_TYPES} more types are unknown too.")
    lines += [
        "To convert the part before, name its last blob with --output.",
        "To add a type, complete this file and pass it with --plugin:",
        "",
        *skeleton(unknown[:MOST_SKELETONS], saved),
    ]
    raise ConversionError("\n".join(lines))


def first_of_unknown_types(layers: Iterable[Layer], plugins: Plugins) -> list[Layer]:
    first: dict[str, Layer] = {}
    for layer in layers:
        if not is_known(layer, plugins):
            first.setdefault(layer.kind, layer)
    return list(first.values())


def type_error(layer: Layer, plugins: Plugins) -> ConversionError:
    for kinds, reason in UNSUPPORTED.items():
        if layer.kind in kinds:
            return layer.error(f"is not supported: {reason}.")
    hint = did_you_mean(layer.kind, [*converters(), *plugins.converters])
    if layer.type == "Python":
        return layer.error(f"is of the unknown Python class {layer.kind!r}.{hint}")
    return layer.error(f"is of an unknown type.{hint}")
