"""A state dict in a safetensors file, read without torch."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file

from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Array


def read_state(path: Path) -> dict[str, Array]:
    try:
        return load_file(path)
    except (OSError, SafetensorError, TypeError) as error:
        raise ConversionError(
            f"Cannot read {path}: {error}. It must be a safetensors file of float32, "
            "float64 or float16 tensors."
        ) from None
