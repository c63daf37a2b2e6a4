"""What a layer type is. Code asks a layer's traits, and never its type's name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from caffe2torch.formats.message import Message

# What a blob holds, where it is more than features.
Content = Literal[
    "classes",  # numbers of the classes that the first bottom scores
    "masks",  # a map of class numbers, padded with a label to ignore
    "pixels",  # row * width + column in a map, as in a pooling mask
    "rows",  # indices into the layer's first blob
    "samples",  # indices into the first bottom's batch
    "rois",  # rows of image, left, top, right and bottom
    "boxes",  # rows of image, class, score and corners
    "im_info",  # the image's height, width and scale
    "priors",  # default boxes and their variances
    "bits",  # one bit a class, in the bytes of a float
    "cont",  # 0 where a sequence starts, else 1
    "flags",  # 0 or 1
    "fractions",  # from 0 to 1
    "logits",  # of a sigmoid
    "class logits",  # of a softmax along softmax_param's axis
    "estimates",  # of a target's values, as they stand
    "offsets",  # small, and of either sign
    "size",  # only its shape is read
    "schedule",  # a value that follows the iteration, not the input
]


class Sliding(NamedTuple):
    """Where a layer's fields give the window that slides over its map."""

    block: str
    enlarges: bool = False
    prefix: str = ""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The defaults describe a layer that computes features from features.

    Attributes:
        loss: Training minimises its first top. Its further bottoms are targets.
        metric: It scores its first bottom against its targets, only to report that.
        data: Its tops are the model's inputs. They have a "declared" shape, or are
            prepared "arrays", or are "records" or "images" under `transform_param`.
        shapes: Its tops' shapes, where a data layer states them in a way of its own.
        sink: It has no top. It "discards" its bottoms, or "writes" them out.
        view: Its tops share the memory of its one bottom.
        idle: In the test phase it leaves its bottom as it is.
        random: It draws random numbers: in the "train" phase, or "always".
        discrete: The least change of its input can change its tops by much.
        affine: With stored statistics, if any, it scales and shifts each channel.
            Only such a layer is fused with a neighbour or folded into one.
        unfreeze: For a batch norm: edits a copy of its fields to follow the batch.
        joins: It treats all its bottoms alike.
        keeps: Its first top holds only "values" of its first bottom (of all, if it
            joins them), or averages of those, which keep their "range".
        pixels: Where its top's pixels lie: "aligned" with its first bottom's,
            "cropped" to its second bottom's, or under a sliding window.
        bottoms: What it needs its bottoms to hold, by position. -1 is the last.
        tops: What its tops hold, by position.
        known: False for a type that declares no traits.
    """

    loss: bool = False
    metric: bool = False
    data: Literal["declared", "arrays", "records", "images"] | None = None
    shapes: Sequence[tuple[int, ...]] = ()
    sink: Literal["discards", "writes"] | None = None
    view: bool = False
    idle: bool = False
    random: Literal["train", "always"] | None = None
    discrete: bool = False
    affine: bool = False
    unfreeze: Callable[[Message], None] | None = None
    joins: bool = False
    keeps: Literal["values", "range"] | None = None
    pixels: Literal["aligned", "cropped"] | Sliding | None = None
    bottoms: Mapping[int, Content] = field(default_factory=dict)
    tops: Mapping[int, Content] = field(default_factory=dict)
    known: bool = True


PLAIN = Traits()
ALIGNED = Traits(pixels="aligned")
AFFINE = Traits(affine=True, pixels="aligned")
MOVES = Traits(keeps="values")
LOSS = Traits(loss=True)
CLASS_LOSS = Traits(loss=True, bottoms={1: "classes"})
CLASS_METRIC = Traits(metric=True, discrete=True, bottoms={1: "classes"})

# Traits, or a function of the layer's fields where those decide them.
TraitsRule = Traits | Callable[[Message], Traits]
TraitsTable = Mapping[str, TraitsRule | None]  # by kind; None if a plug-in gives none


def kind_of(fields: Message) -> str:
    """What selects a layer's code: its type, or a Python layer's module.Class."""
    if fields.type == "Python":
        return f"{fields.python_param.module}.{fields.python_param.layer}"
    return str(fields.type)


def traits_of(fields: Message, table: TraitsTable) -> Traits:
    """Of an unknown type, only the wiring tells anything: it lacks bottoms or tops."""
    kind = kind_of(fields)
    if rule := table.get(kind):
        return rule if isinstance(rule, Traits) else rule(fields)
    if not fields.has("bottom") and kind not in table:
        lists_images = fields.has("image_data_param")
        return Traits(data="images" if lists_images else "arrays", known=False)
    return Traits(sink=None if fields.has("top") else "writes", known=False)
