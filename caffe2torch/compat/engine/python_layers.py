"""Layers that a script's own classes compute."""

import sys
from enum import IntEnum
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from caffe2torch.compat.engine.blobs import BlobVec
from caffe2torch.compat.engine.steps import Layer, Step
from caffe2torch.compat.session import SESSION
from caffe2torch.net.layer import Layer as SourceLayer


class Phase(IntEnum):
    """A number, as in stock Caffe. Faster R-CNN's layers go by its text."""

    TRAIN = 0
    TEST = 1

    def __str__(self) -> str:
        return self.name


def permitted_module(name: str) -> ModuleType | None:
    """A module that is imported already, or lies in a folder that the user named."""
    if name in sys.modules:
        return sys.modules[name]
    main = sys.modules["__main__"]
    if Path(getattr(main, "__file__", None) or "").stem == name != "":
        return main
    parts = name.split(".")
    for folder in SESSION.layer_folders if all(map(str.isidentifier, parts)) else ():
        parent = folder.joinpath(*parts[:-1])
        if PathFinder.find_spec(parts[-1], [str(parent)]):
            if str(folder) not in sys.path[:1]:  # its own imports may need it later
                sys.path.insert(0, str(folder))
            return import_module(name)
    return None


class PythonStep(Step):
    def __init__(self, source: SourceLayer, module: ModuleType | None) -> None:
        super().__init__(source.name, source.type, source)
        p = source.fields.python_param
        if module is None:
            raise source.error(
                f"needs the module {p.module!r}, and a prototxt alone never causes an "
                "import. If you trust that code, name its folder with --python-layers "
                "DIR, or import it before you build the net."
            )
        made = vars(module).get(p.layer)
        if not (isinstance(made, type) and issubclass(made, Layer)):
            raise source.error(
                f"needs {p.layer!r} in {p.module!r} to be a subclass of caffe.Layer."
            )
        self.layer = made(source.fields)
        self.layer.param_str = self.layer.param_str_ = p.param_str  # its older name
        self.layer.phase = Phase[source.phase.upper()]
        vars(self.layer).setdefault("blobs", BlobVec())  # if `__init__` is its own

    def setup(self) -> None:
        self.layer.setup(self.bottoms, self.tops)

    def reshape(self) -> None:
        self.layer.reshape(self.bottoms, self.tops)

    def forward(self) -> None:
        self.reshape()
        self.layer.forward(self.bottoms, self.tops)

    def backward(self) -> None:
        self.layer.backward(self.tops, self.propagates, self.bottoms)
