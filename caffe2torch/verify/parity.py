"""Runs the emitted model beside the reference, and measures each layer's error."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from caffe2torch.emit.manifest import MANIFEST_FILE, Manifest, build_manifest
from caffe2torch.errors import ConversionError, printable
from caffe2torch.graph import Graph
from caffe2torch.loading import execute, instantiate
from caffe2torch.pipeline import Conversion
from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.net import Blob, Layer
from caffe2torch.reference.forward import forward
from caffe2torch.verify.probes import attach

TOLERANCE = 1e-4  # of the blob's largest magnitude


@dataclass
class Row:
    layer: Layer
    blob: Blob
    shape: tuple[int, ...] = ()
    # None if the model never holds the value, as with a BatchNorm fused with its Scale.
    # The next layer's row then answers for both.
    error: float | None = None

    @property
    def differs(self) -> bool:
        return self.error is not None and not self.error <= TOLERANCE


@dataclass(frozen=True)
class Report:
    compared_with: str
    rows: list[Row]

    @property
    def first_difference(self) -> Row | None:
        return next((row for row in self.rows if row.differs), None)


def check_parity(conversion: Conversion, folder: Path | None = None) -> Report:
    if folder is None:
        model, manifest = instantiate(conversion), build_manifest(conversion)
    else:
        model, manifest = _open_folder(folder)
    for module in model.modules():
        if isinstance(module, nn.Dropout):  # its masks are random
            module.eval()
    graph = conversion.tree.graph
    inputs = seeded_inputs(graph)
    truth = dict(
        forward(list(graph.tops), conversion.weights, conversion.dialect, inputs)
    )

    def see(row: Row, value: Tensor) -> None:
        row.error = relative_error(value.numpy(), truth[row.blob])

    rows = []
    for layer in graph.tops:
        if layer.key not in manifest["layers"]:
            raise ConversionError(
                f"{printable(folder)} has no layer {layer.key!r}. Give the files and "
                "options that it was converted with."
            )
        for blob, top in zip(
            layer.tops, manifest["layers"][layer.key]["tops"], strict=True
        ):
            if blob in truth:
                rows.append(Row(layer, blob, truth[blob].shape))
                if top["probes"]:
                    rows[-1].error = np.inf  # until the model gets there
                    attach(model, top["probes"][0], partial(see, rows[-1]))
    with torch.no_grad():
        model(*map(torch.tensor, inputs.values()))
    return Report("the built-in NumPy reference, on a seeded input", rows)


def seeded_inputs(graph: Graph) -> dict[str, Array]:
    """Pixel values less a mean, or 0 and 1 for an input that no weights ever see."""
    pictures = {node.inputs[0] for node in graph.nodes if node.weights and node.inputs}
    labels = {v for node in graph.nodes if node.role == "loss" for v in node.inputs[1:]}
    random, inputs = np.random.RandomState(0), {}
    for value in graph.inputs:
        shape = (*(min(n, 2) for n in value.shape[:1]), *value.shape[1:])
        is_label = value in labels - pictures
        values = (
            random.randint(2, size=shape)
            if is_label
            else random.uniform(-128, 128, shape)
        )
        inputs[value.name] = np.asarray(values, np.float32)
    return inputs


def relative_error(found: Array, expected: Array) -> float:
    if found.shape != expected.shape:
        return np.inf
    return float(np.abs(found - expected).max() / (np.abs(expected).max() or 1))


def _open_folder(folder: Path) -> tuple[nn.Module, Manifest]:
    try:
        manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
        source = (folder / "model.py").read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise ConversionError(
            f"{printable(folder)} is not a folder that `convert` wrote: {error}."
        ) from None
    return execute(source, str(folder / "model.py")).load(), manifest
