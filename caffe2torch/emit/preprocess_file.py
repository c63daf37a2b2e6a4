"""The text of `preprocess.py`, and the mean picture beside it."""

from pathlib import Path

import numpy as np

from caffe2torch.code import Name, call, method
from caffe2torch.emit import printer
from caffe2torch.emit.source import source_file
from caffe2torch.recipes.recipe import MEAN_FILE, Recipe

PREPROCESS_FILE = "preprocess.py"


def preprocess_source(recipe: Recipe, model_name: str) -> str:
    beside = method(call("Path", Name("__file__")), "with_name", MEAN_FILE)
    steps = call("Preprocessing", **recipe.steps(call("np.load", beside)))
    description = [
        f"Makes the input of {model_name} from a picture.",
        "",
        "Example:",
        f"{printer.INDENT}x = preprocess(Image.open(path).convert('RGB'))",
    ]
    lines = printer.lines(steps, 0, "preprocess = ", explode=bool(steps.kwargs))
    return source_file(description, [lines])


def write_preprocess(recipe: Recipe, model_name: str, folder: Path) -> None:
    """Where the mean is in doubt there is no `preprocess`, rather than a wrong one."""
    if recipe.is_known:
        text = preprocess_source(recipe, model_name)
        (folder / PREPROCESS_FILE).write_bytes(text.encode())
    if not recipe.mean_values:
        np.save(folder / MEAN_FILE, recipe.mean)
