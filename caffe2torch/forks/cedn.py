"""CEDN, whose UNPOOLING is spelt as DeconvNet's is, and makes a smaller map."""

from caffe2torch.dialects.clues import Files, kind, sets
from caffe2torch.dialects.topics import STOCK
from caffe2torch.forks.deconvnet import unpool
from caffe2torch.net.layer import Layer
from caffe2torch.plugin import LayerContext, Message, Value, converts, topic


def _fields(layer: Layer) -> Message:
    fields: Message = layer.fields.copy().unpooling_param  # a look is no use of them
    return fields


def _padded(layer: Layer, _: Files) -> str | None:
    p = _fields(layer)
    return "has a pad" if any((p.pad, p.pad_h, p.pad_w)) else None


def _only_deconvnets(layer: Layer, _: Files) -> str | None:
    how = _fields(layer).unpool
    maskless = how == "MAX" and len(layer.bottoms) == 1
    return f"unpools by {how} without a mask" if maskless or how == "TILE" else None


def _sizes_differ(layer: Layer, _: Files) -> str | None:
    p = _fields(layer)
    for side in "hw":
        if p.get(f"kernel_{side}", p.kernel_size) <= p.get(f"stride_{side}", p.stride):
            return "makes a larger map in DeconvNet's fork than in CEDN's"
    return None


topic(
    "UNPOOLING",
    "cedn",
    proofs=[
        (sets("unpool_size", "unpool_h", within="unpooling_param"), STOCK),
        (_padded, "cedn"),
        (_only_deconvnets, STOCK),
    ],
    hints=[(kind("BN"), STOCK)],
    doubts=[_sizes_differ],
    choices=[
        "--dialect cedn: CEDN, the contour detector (n pixels become 2n, at stride 2)",
        "--dialect segnet: DeconvNet (they become 2n + 1)",
    ],
    origin="deconvnet",
    shaping=True,
)


@converts("UNPOOLING", meaning="cedn")
def cedn_unpooling(layer: LayerContext, x: Value, mask: Value | None = None) -> Value:
    """The output is just what the windows span."""
    return unpool(layer, x, mask, is_deconvnet=False)
