"""The recipes of published models, which `presets.json` holds."""

import json
from importlib.resources import files

from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.recipes.recipe import Recipe

_TABLE = json.loads((files("caffe2torch.recipes") / "presets.json").read_text("utf-8"))
PRESETS = tuple(_TABLE["presets"])


def preset(name: str) -> Recipe:
    key = str(name).lower()
    if need := _TABLE["need more than a picture"].get(key):
        raise ConversionError(
            f"There is no preset {key!r}, since that net also needs {need}. Prepare "
            "its inputs yourself, and call it in Python."
        )
    if key not in PRESETS:
        raise ConversionError(
            f"There is no preset {name!r}.{did_you_mean(key, PRESETS)} "
            f"The presets are {', '.join(PRESETS)}."
        )
    row = {**_TABLE["presets"][key], "sources": [f"--preset {key}"]}
    if isinstance(row.get("mean"), str):
        row["mean"] = _TABLE["means"][row["mean"]]
    return Recipe.of(row)
