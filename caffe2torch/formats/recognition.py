"""What a file is, so that one given by mistake is refused by its name."""

import re
from contextlib import suppress
from enum import Enum

from caffe2torch.errors import ConversionError
from caffe2torch.formats import wire
from caffe2torch.formats.files import SourceFile

_HEAD = 4096


class Kind(Enum):
    """Each value continues "FILE is ..."."""

    PROTOTXT = "a prototxt, the net's text"
    SOLVER = "a solver, which only names the net in its `net` field"
    TEXT = "a text file"
    CAFFEMODEL = "a caffemodel"
    HDF5 = "an HDF5 file"
    SOLVERSTATE = "a solverstate, the optimiser's history, saved beside a caffemodel"
    MEAN = "a mean file or another single blob"
    UNKNOWN = "binary data of an unknown kind, or is cut short in its first bytes"

    @property
    def is_text(self) -> bool:
        return self in (Kind.PROTOTXT, Kind.SOLVER, Kind.TEXT)


_UNPACK = "Unpack it, and give the file inside."
# How each begins, what it is, and the remedy.
_OTHER_FORMATS = (
    (
        rb"version https://(git-lfs|hawser)",
        "a Git LFS pointer, not the file itself",
        "Run `git lfs pull` in its repository, or download the raw file.",
    ),
    (
        rb"(\xef\xbb\xbf)?\s*<(!|\?xml|(?i:html|head|body|script|meta|div|title)\b)",
        "a web page (HTML), not the file itself",
        "Download it again in a browser, by the page's Raw or Download link.",
    ),
    (
        rb"\x80[\x02-\x05]|PK\x03\x04.{26,200}data\.pkl",
        "a pickle or a PyTorch checkpoint",
        "Give Caffe's own files.",
    ),
    (rb"PK(\x03\x04|\x05\x06|\x07\x08)", "a zip archive", _UNPACK),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"BZh\d", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ", "an xz archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a zstd archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!", "a RAR archive", _UNPACK),
    (rb".{257}ustar[\0 ]", "a tar archive", _UNPACK),
    (rb"\x93NUMPY", "a NumPy array, such as a mean file", "Check the path."),
    (rb"\x89PNG|\xff\xd8\xff", "an image", "Check the path."),
    (
        rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|([\t-~]\0){8}|(\0[\t-~]){8}",
        "text in UTF-16 or UTF-32, which Caffe cannot read either",
        "Save it as UTF-8.",
    ),
)
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")
_COMMENT = re.compile(rb"#[^\r\n]*")
_SOLVER = re.compile(
    rb"\b(base_lr|lr_policy|max_iter)\s*:|^\s*(train_)?net\s*:", re.MULTILINE
)
_NET = re.compile(rb"\blayers?\s*[:{<]|\binput\s*:")


def recognise(file: SourceFile) -> Kind:
    """The kind of one of Caffe's files. Any other known format is refused."""
    head = bytes(file.data[:_HEAD])
    if head.startswith(b"\x89HDF"):
        return Kind.HDF5
    for start, what, remedy in _OTHER_FORMATS:
        if re.match(start, head, re.DOTALL):
            raise ConversionError(f"{file} is {what}. {remedy}")
    if _CONTROL.search(head) and (kind := _binary_kind(file.data)):
        return kind
    text = _COMMENT.sub(b"", head)
    if _NET.search(text):
        return Kind.PROTOTXT
    if _SOLVER.search(text):
        return Kind.SOLVER
    return Kind.UNKNOWN if _CONTROL.search(text) else Kind.TEXT


def _binary_kind(data: memoryview) -> Kind | None:
    """By the first fields' numbers and wire types, even if the file is cut short."""
    tags: list[tuple[int, int]] = []
    with suppress(wire.WireError):
        at = 0
        while len(tags) < 256:
            tags.append(divmod(wire.varint(data, at)[0], 8))
            at = wire.field_at(data, at)[3]
    if tags[:2] == [(1, wire.VARINT), (2, wire.SIZED)]:
        return Kind.SOLVERSTATE
    if tags[:2] == [(1, wire.VARINT), (2, wire.VARINT)] or tags[:1] in (
        [(5, wire.SIZED)],
        [(7, wire.SIZED)],
    ):
        return Kind.MEAN
    # A net starts with its name, its layers, its inputs or its state.
    starts_well = tags and tags[0][1] == wire.SIZED and tags[0][0] in (1, 2, 3, 6, 100)
    has_layer = (2, wire.SIZED) in tags or (100, wire.SIZED) in tags
    return Kind.CAFFEMODEL if starts_well and has_layer else None


def wrong_file(file: SourceFile, kind: Kind, wanted: str) -> ConversionError:
    what = kind.value
    if kind is Kind.TEXT:  # often a server's refusal, which says why
        start = str(file.data[:60], "ascii", "replace").strip()
        what += f" that begins {start!r}"
    return ConversionError(f"{file} is {what}. Give {wanted} in its place.")
