"""The names of classes: one a line, or as SSD's label map."""

import re
from pathlib import Path

from caffe2torch.errors import ConversionError
from caffe2torch.formats.files import SourceFile, open_file
from caffe2torch.formats.message import Message
from caffe2torch.formats.prototxt import read_prototxt
from caffe2torch.formats.recognition import recognise

_LABEL_MAP = re.compile(r"^\s*item\s*:?\s*[{<]", re.MULTILINE)


def read_labels(path: Path, classes: int | None) -> dict[int, str]:
    """By the net's own class numbers. `classes` is their count, if known."""
    file = open_file(path)
    recognise(file)  # which names UTF-16, a web page or an archive
    try:
        text = str(file.data, "utf-8-sig")
    except UnicodeDecodeError:
        raise ConversionError(f"{file} is not UTF-8 text. Save it as that.") from None
    if _LABEL_MAP.search(text):
        names = _label_map(file)
        count = max(names) + 1
    else:
        names = dict(enumerate(map(str.strip, re.split("\r\n?|\n", text.rstrip()))))
        count = len(names)
    if classes and count != classes:
        raise ConversionError(
            f"{file} names {count} classes, but the net has {classes}. Give a line "
            "for each, the background included, and no header."
        )
    return names


def _label_map(file: SourceFile) -> dict[int, str]:
    names = {}
    for item in read_prototxt(file, None).all("item"):
        number = (
            item.get("label", item.get("id")) if isinstance(item, Message) else None
        )
        if not isinstance(number, int):
            raise ConversionError(f"{file} has an item without a `label`. Give it one.")
        names[number] = str(item.get("display_name") or item.get("name", ""))
    return names
