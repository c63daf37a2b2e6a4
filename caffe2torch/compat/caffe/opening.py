"""The files, options and input shapes with which pycaffe's nets start."""

import os
from collections.abc import Mapping
from typing import Any

from caffe2torch.compat.session import SESSION
from caffe2torch.compiler.lowering.shape_inference import infer_input_shapes
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.errors import ConversionError, printable
from caffe2torch.formats.arrays import Shape
from caffe2torch.formats.files import AnyPath
from caffe2torch.net.declared_shapes import declared_inputs
from caffe2torch.options import Options


class MissingFile(ConversionError, RuntimeError):
    """pycaffe raises a RuntimeError for this one."""


def existing(path: AnyPath | bytes) -> str:
    if not os.path.exists(path):
        raise MissingFile(f"Could not open file {printable(os.fsdecode(path))}")
    return os.fsdecode(path)


def session_options(phase: str, **others: Any) -> Options:
    """As in Caffe, fillers make the weights that no file gives."""
    chosen = {"dialect": SESSION.dialect, "plugins": SESSION.plugins, **others}
    return Options(phase=phase, init_missing=True, **chosen)


def input_shapes(sources: Sources) -> Mapping[str, Shape]:
    """An input that has no shape, which Caffe would refuse, gets one that fits."""
    shapes = declared_inputs(sources.net)
    layers = (x for x in sources.net.layers if x.is_input and not x.is_data)
    if all(top.name in shapes for layer in layers for top in layer.tops):
        return shapes
    return {**infer_input_shapes(sources), **shapes}
