"""A known net's preset is only offered, since preprocessing belongs to the weights."""

from collections.abc import Collection

from caffe2torch.compiler.preprocessing.presets import preset
from caffe2torch.dialects.known import KnownNet


def introduction(known: KnownNet, blobs: Collection[str], offers: bool = True) -> str:
    """A training net may lack the blobs that its model's preset reads."""
    fitting = (x for x in known.presets if set(preset(x).outputs).issubset(blobs))
    flags = " or ".join(f"--preset {name}" for name in fitting)
    offer = f": add {flags} for its own weights" if flags and offers else ""
    return f"This is {known.name}'s net{offer}."
