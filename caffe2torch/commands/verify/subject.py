"""The model under test: a fresh conversion, or a folder that may have been edited."""

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from caffe2torch.commands.verify.compare.precision import Precision
from caffe2torch.commands.verify.wiring import Wiring
from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.emit.manifest import build_manifest
from caffe2torch.compiler.emit.weights_file import state_arrays
from caffe2torch.compiler.folders import recorded_options
from caffe2torch.errors import ConversionError, listing
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.manifest import Manifest, reading_manifest
from caffe2torch.model import probes
from caffe2torch.model.converted import load_model
from caffe2torch.model.loading import instantiate
from caffe2torch.model.probes import PausedRun, Probe, See, Stop
from caffe2torch.net.layer import Layer
from caffe2torch.options import Options

Inputs = Mapping[str, Array]


@dataclass(frozen=True)
class Subject:
    model: nn.Module
    wiring: Wiring
    precision: Precision
    stops: dict[Stop, list[Probe]]
    input_names: list[str]
    fused: dict[str, list[str]]  # by layer key, the others that its module computes
    changed: dict[str, Layer]  # the weights that are not the caffemodel's, by key
    notes: list[str]

    def run(self, inputs: Inputs, see: See) -> None:
        tensors = [self.precision.tensor(inputs[name]) for name in self.input_names]
        probes.run(self.model, self.stops, tensors, see)

    def paused(self, inputs: Inputs) -> "closing[PausedRun]":
        return closing(PausedRun(partial(self.run, inputs)))


def as_array(value: Tensor) -> Array:
    """The values as float32, perhaps in the tensor's own memory."""
    return value.detach().to("cpu", torch.float32).contiguous().numpy()


def open_subject(
    conversion: Conversion, folder: Path | None, precision: Precision
) -> Subject:
    wiring = Wiring(conversion.tree.graph)
    fresh = json.loads(json.dumps(build_manifest(conversion)))
    manifest, changed, notes = fresh, {}, []
    if folder is not None:
        with reading_manifest(folder) as manifest:
            notes += _check_match(folder, manifest, fresh)
            _stops(manifest, wiring)  # a damaged manifest stops us before any code runs
    model = instantiate(conversion) if folder is None else load_model(folder)
    if folder is not None and manifest["layers"] == fresh["layers"]:
        changed = _changed_weights(model, conversion)
    modules = dict(model.named_modules(remove_duplicate=False))
    stops = _stops(manifest, wiring)
    paths = dict.fromkeys(probe.path for found in stops.values() for probe in found)
    if gone := [path for path in paths if path not in modules]:
        notes.append(f"model.py no longer has the modules {listing(gone)}.")
    return Subject(
        precision.applied_to(model),
        wiring,
        precision,
        {stop: [p for p in at if p.path in modules] for stop, at in stops.items()},
        list(manifest["inputs"]),
        {key: entry["fused_with"] for key, entry in fresh["layers"].items()},
        changed,
        notes,
    )


def options_for(folder: Path | None, given: dict[str, Any]) -> Options:
    """The user's options, and a folder's own where the user gave none."""
    if folder is None:
        return Options(**given)
    recorded = vars(recorded_options(folder, given.get("plugins", ())))
    shapes = {**recorded["input_shapes"], **given.get("input_shapes", {})}
    return Options(**{**recorded, **given, "input_shapes": shapes})


def _check_match(folder: Path, manifest: Manifest, fresh: Manifest) -> list[str]:
    """Raise if the folder holds another net. Return notes on smaller differences."""

    def outline(of: Manifest, key: str) -> object:
        entry = of["layers"].get(key)
        return entry and (entry["type"], [top["blob"] for top in entry["tops"]])

    names = " and ".join(source["name"] for source in manifest["sources"])
    remedy = f"It was converted from {names}: give those files, and the same options."
    if odd := [k for k in fresh["layers"] if outline(manifest, k) != outline(fresh, k)]:
        raise ConversionError(f"{folder} lacks the layers {listing(odd)}. {remedy}")
    if odd := [name for name in manifest["inputs"] if name not in fresh["inputs"]]:
        raise ConversionError(f"{folder} also takes {listing(odd)}. {remedy}")
    if manifest["phase"] != fresh["phase"]:
        raise ConversionError(f"{folder} is of the {manifest['phase']} phase. {remedy}")
    known = [source["sha256"] for source in manifest["sources"]]
    return [
        f"{source['name']} is not the file that the folder was converted from."
        for source in fresh["sources"]
        if source["sha256"] not in known
    ]


def _stops(manifest: Manifest, wiring: Wiring) -> dict[Stop, list[Probe]]:
    stops = {
        Stop(blob): [Probe(str(p), str(side), int(at)) for p, side, at in top["probes"]]
        for layer in wiring.order
        for blob, top in zip(
            layer.tops, manifest["layers"][layer.key]["tops"], strict=True
        )
    }
    returned = list(manifest["outputs"])
    for blob in wiring.outputs:
        if blob.name in returned:
            stops[Stop(blob, True)] = [Probe("", "output", returned.index(blob.name))]
    return stops


def _changed_weights(model: nn.Module, conversion: Conversion) -> dict[str, Layer]:
    state, converted = model.state_dict(), state_arrays(conversion.tree)
    return {
        key: weight.layer
        for key, weight in conversion.tree.weights.items()
        if key in state and not np.array_equal(as_array(state[key]), converted[key])
    }
