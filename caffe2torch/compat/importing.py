"""Serves `import caffe`, and points OpenCV's Caffe functions here."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from caffe2torch.errors import ConversionError

_HOME = __name__.rpartition(".")[0]


def install_finder() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        if "caffe" in sys.modules:
            raise ConversionError(
                "Another `caffe` is imported already. Call `install()` before that."
            )
        sys.meta_path.insert(0, _Finder())


def serve_opencv(cv2: ModuleType) -> None:
    """Torch is imported only if the script goes on to read a Caffe net."""
    dnn = getattr(cv2, "dnn", None)
    if dnn is None or hasattr(dnn, "own_readNet"):
        return
    dnn.own_readNet = dnn.readNet
    dnn.readNet, dnn.readNetFromCaffe = _ours("readNet"), _ours("readNetFromCaffe")
    for name in ("registerLayer", "unregisterLayer"):
        both = _both(_ours(name), getattr(cv2, f"dnn_{name}", None))
        setattr(cv2, f"dnn_{name}", both)
        setattr(dnn, name, both)


def _ours(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(import_module(f"{_HOME}.dnn"), name)(*args, **kwargs)

    return call


def _both(*functions: Callable[..., Any] | None) -> Callable[..., None]:
    """A custom layer may be meant for a net in another format."""

    def call(*args: Any, **kwargs: Any) -> None:
        for function in filter(None, functions):
            function(*args, **kwargs)

    return call


class _Finder(MetaPathFinder):
    """It comes first, since old scripts put their Caffe's folder on `sys.path`."""

    def __init__(self) -> None:
        self.is_finding_opencv = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == "caffe":
            found = find_spec(_ours_for(name))
            return ModuleSpec(name, _Alias()) if found else None
        if name != "cv2" or self.is_finding_opencv:
            return None
        self.is_finding_opencv = True
        try:
            spec = find_spec(name)
        finally:
            self.is_finding_opencv = False
        # OpenCV's package imports its native module under the same name.
        if spec and spec.loader and "cv2" not in sys.modules and not _is_loading():
            spec.loader = _ThenServe(spec.loader)
        return spec


def _ours_for(name: str) -> str:
    """pycaffe's two inner modules hold nothing that the package itself lacks."""
    is_inner = name in ("caffe._caffe", "caffe.pycaffe")
    return f"{_HOME}.{'caffe' if is_inner else name}"


def _is_loading() -> bool:
    return hasattr(sys, "OpenCV_LOADER")


class _Alias(Loader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_ours_for(module.__name__))


class _ThenServe(Loader):
    def __init__(self, loader: Loader) -> None:
        self.loader = loader

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self.loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__:
            module.__spec__.loader = module.__loader__ = self.loader
        self.loader.exec_module(module)
        serve_opencv(sys.modules["cv2"])
