"""`cv2.dnn`, with Caffe's files read here. Every other name is OpenCV's own."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from caffe2torch.compat.dnn.custom_layers import registerLayer, unregisterLayer
from caffe2torch.compat.dnn.net import Net
from caffe2torch.errors import ConversionError
from caffe2torch.formats.files import SourceFile, open_file

__all__ = ["Net", "readNet", "readNetFromCaffe", "registerLayer", "unregisterLayer"]

_SUFFIXES = (".prototxt", ".caffemodel")


def readNetFromCaffe(
    prototxt: Any = None,
    caffeModel: Any = None,
    *,
    bufferProto: Any = None,
    bufferModel: Any = None,
) -> Net:
    """Each is a path, or the file's content."""
    text = _opened(bufferProto if prototxt is None else prototxt, "prototxt")
    if text is None:
        raise ConversionError("readNetFromCaffe needs a prototxt.")
    model = bufferModel if caffeModel is None else caffeModel
    return Net(text, _opened(model, "caffemodel"))


def readNet(*args: Any, **kwargs: Any) -> Any:
    """Nets in other formats are left to OpenCV."""
    second = args[1] if len(args) > 1 else None
    from_buffers = "bufferModel" in kwargs or not (second is None or _is_path(second))
    names = ("framework", "bufferModel", "bufferConfig") if from_buffers else ()
    given = dict(zip(names or ("model", "config", "framework"), args, strict=False))
    given |= kwargs
    framework = str(given.get("framework") or "").lower()
    if from_buffers and framework == "caffe":
        return readNetFromCaffe(given.get("bufferConfig"), given["bufferModel"])
    model, config = (os.fspath(given.get(name) or "") for name in ("model", "config"))
    if framework == "caffe" or model.endswith(_SUFFIXES) or config.endswith(_SUFFIXES):
        if model.endswith(".prototxt") or config.endswith(".caffemodel"):
            model, config = config, model
        return readNetFromCaffe(config, model)
    own = _opencv()
    return getattr(own, "own_readNet", own.readNet)(*args, **kwargs)


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(_opencv(), name)


def _opencv() -> Any:
    try:
        return import_module("cv2").dnn
    except ImportError:
        raise ConversionError(
            "Only Caffe nets are read without OpenCV. For the rest of cv2.dnn, run: "
            "pip install opencv-python-headless"
        ) from None


def _is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def _opened(given: Any, what: str) -> SourceFile | None:
    if _is_path(given):
        return open_file(given) if os.fspath(given) else None
    content = b"" if given is None else bytes(given)
    return (
        SourceFile(Path(f"the {what} buffer"), memoryview(content)) if content else None
    )
