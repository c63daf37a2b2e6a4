"""The preprocessing of published models, which `presets.json` holds."""

import json
from importlib.resources import files

from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError, did_you_mean

_TABLE = json.loads((files(__package__) / "presets.json").read_text("utf-8"))
PRESETS = tuple(_TABLE["presets"])


def preset(name: str) -> PreprocessingSpec:
    key = str(name).lower()
    if need := _TABLE["need more than an image"].get(key):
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
    return PreprocessingSpec.of(row)
