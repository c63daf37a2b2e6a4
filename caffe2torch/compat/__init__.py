"""pycaffe and `cv2.dnn`, for scripts that were written against them.

`from caffe2torch.compat import caffe, dnn` gives them by name. After `install()`, a
plain `import caffe` does, and `cv2.dnn` opens Caffe's files.
"""

import sys
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from caffe2torch.compat import importing
from caffe2torch.compat.session import SESSION
from caffe2torch.options import Options

__all__ = ["install"]


def install(
    *,
    dialect: str | None = None,
    plugins: Sequence[str | PathLike[str]] = (),
    python_layers: Sequence[str | PathLike[str]] | str | PathLike[str] = (),
) -> None:
    """Serve `import caffe` and `cv2.dnn` in this process, with these options.

    Args:
        dialect: The fork whose meaning ambiguous layers have.
        plugins: Python files that add layer types.
        python_layers: Folders from which a prototxt's Python layers may be imported.
    """
    if isinstance(python_layers, str | PathLike):
        python_layers = [python_layers]
    chosen = Options(dialect=dialect, plugins=plugins)
    importing.install_finder()
    SESSION.dialect = chosen.dialect
    SESSION.plugins = [Path(plugin).resolve() for plugin in chosen.plugins]
    SESSION.layer_folders = [Path(folder).resolve() for folder in python_layers]
    if "cv2" in sys.modules:
        importing.serve_opencv(sys.modules["cv2"])
