"""The text of `preprocess.py`, and the mean image beside it."""

from pathlib import Path

import numpy as np

from caffe2torch.compiler.emit import printer
from caffe2torch.compiler.emit.source import source_file
from caffe2torch.compiler.ir.expressions import Name, call, method
from caffe2torch.compiler.preprocessing.spec import MEAN_FILE, PreprocessingSpec

PREPROCESS_FILE = "preprocess.py"


def preprocess_source(preprocessing: PreprocessingSpec, model_name: str) -> str:
    beside = method(call("Path", Name("__file__")), "with_name", MEAN_FILE)
    steps = call("Preprocessing", **preprocessing.steps(call("np.load", beside)))
    description = [
        f"Makes the input of {model_name} from an image.",
        "",
        "Example:",
        f"{printer.INDENT}x = preprocess(Image.open(path).convert('RGB'))",
    ]
    lines = printer.lines(steps, 0, "preprocess = ", explode=bool(steps.kwargs))
    return source_file(description, [lines])


def write_preprocess(
    preprocessing: PreprocessingSpec, model_name: str, folder: Path
) -> None:
    """Where the mean is in doubt there is no `preprocess`, rather than a wrong one."""
    if preprocessing.is_known:
        text = preprocess_source(preprocessing, model_name)
        (folder / PREPROCESS_FILE).write_bytes(text.encode())
    if not preprocessing.mean_values:
        np.save(folder / MEAN_FILE, preprocessing.mean)
