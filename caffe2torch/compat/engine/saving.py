"""A running net's weights, in Caffe's two formats."""

from collections.abc import Sequence
from pathlib import Path

from caffe2torch.compat.engine.blobs import Blob
from caffe2torch.compat.engine.steps import Step
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel import SavedLayer
from caffe2torch.formats.caffemodel_writer import write_layers
from caffe2torch.formats.hdf5 import write_hdf5
from caffe2torch.formats.writing import whole


def save_caffemodel(steps: Sequence[Step], path: Path) -> None:
    layers = (
        SavedLayer(x.name, x.layer.type, [blob.values.peek() for blob in x.weights])
        for x in steps
    )
    with whole(path) as staged:
        write_layers(layers, staged)


def save_hdf5(steps: Sequence[Step], path: Path) -> None:
    """A shared blob is stored with its first layer only."""
    entries: dict[str, Array | None] = {"data": None}
    stored: set[Blob] = set()
    for step in (step for step in steps if step.weights):
        entries[f"data/{step.name}"] = None
        for index, blob in enumerate(step.weights):
            if blob not in stored:
                entries[f"data/{step.name}/{index}"] = blob.values.peek()
            stored.add(blob)
    with whole(path) as staged:
        write_hdf5(entries, staged)
