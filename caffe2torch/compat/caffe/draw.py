"""Drawing is not offered. Scripts often import it in vain, so only a use fails."""

from typing import Any

from caffe2torch.compat import caffe


def __getattr__(name: str) -> Any:
    return caffe.__getattr__("draw")
