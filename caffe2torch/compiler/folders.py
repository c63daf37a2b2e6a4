"""What a converted folder records, so that it can serve as a caffemodel does."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from caffe2torch.compiler.preprocessing.spec import MEAN_FILE, PreprocessingSpec
from caffe2torch.compiler.structure.tree import Tree
from caffe2torch.errors import ConversionError, listing
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel import SavedLayer
from caffe2torch.formats.files import AnyPath, open_file
from caffe2torch.formats.manifest import (
    MANIFEST_FILE,
    PROTOTXT_FILE,
    WEIGHTS_FILE,
    reading_manifest,
)
from caffe2torch.formats.means import read_mean
from caffe2torch.formats.state_file import read_state
from caffe2torch.net.weights import WeightsFile
from caffe2torch.options import Options

CAFFEMODEL_FILE = "weights.caffemodel"  # which a snapshot has too
_SHAPES_THE_NET = ("input_shapes", "stages", "level", "defines")


def folder_prototxt(folder: Path) -> Path:
    if not (folder / MANIFEST_FILE).exists():
        raise ConversionError(
            f"{folder} is a folder that caffe2torch did not write. Name a file inside."
        )
    with reading_manifest(folder) as manifest:
        if not all("blobs" in layer for layer in manifest["layers"].values()):
            names = " and ".join(source["name"] for source in manifest["sources"])
            raise ConversionError(
                f"{folder} was written by caffe2torch 0.1.0, so it lacks a copy of its "
                f"prototxt and the shapes of its blobs. Convert {names} again."
            )
    return folder / PROTOTXT_FILE


def recorded_options(folder: Path, plugins: Sequence[AnyPath]) -> Options:
    """The options with which a folder was converted."""
    with reading_manifest(folder) as manifest:
        recorded = Options(**manifest["options"]).record()
    # A plug-in is code, so only the user may name one to run.
    if recorded["plugins"] and not plugins:
        raise ConversionError(
            f"{folder} was converted with {listing(recorded['plugins'])}. Give each "
            "with --plugin."
        )
    return Options(**{**recorded, "plugins": plugins})


def reopening_options(folder: Path, plugins: Sequence[AnyPath]) -> Options:
    """The same, with the inputs' shapes, which files that it lacks may have given."""
    options = recorded_options(folder, plugins)
    with reading_manifest(folder) as manifest:
        shapes = {name: one["shape"] for name, one in manifest["inputs"].items()}
    return replace(options, input_shapes={**shapes, **(options.input_shapes or {})})


def with_recorded_net(options: Options, folder: Path) -> Options:
    """Where the user gives none, the options that make the folder's prototxt a net."""
    recorded, given = vars(reopening_options(folder, options.plugins)), vars(options)
    lacking = (name for name in _SHAPES_THE_NET if given.get(name, 0) in (None, (), {}))
    return replace(options, **{name: recorded[name] for name in lacking})


def recorded_preprocessing(folder: Path) -> PreprocessingSpec:
    with reading_manifest(folder) as manifest:
        record = manifest["preprocessing"] or {}
        if record.get("mean") == MEAN_FILE:
            record["mean"] = read_mean(open_file(folder / MEAN_FILE))
        return PreprocessingSpec.of(record)


def stand_ins_for(folder: Path) -> WeightsFile:
    """Blobs of ones, in the shapes of those that the folder was converted from."""
    folder_prototxt(folder)
    with reading_manifest(folder) as manifest:
        if manifest["options"]["optimize"]:
            raise ConversionError(
                f"{folder} was converted with --optimize, which merges weights that "
                "Caffe keeps apart. Use a folder that was converted without it."
            )
        layers = [
            SavedLayer(
                key, blobs=[np.broadcast_to(np.float32(1), s) for s in x["blobs"]]
            )
            for key, x in manifest["layers"].items()
            if x["blobs"]
        ]
    return WeightsFile(open_file(folder / WEIGHTS_FILE), layers, manifest)


def folder_state(folder: Path, tree: Tree) -> dict[str, Array]:
    """The folder's weights, under the keys of a tree of the same net."""
    path, keys = folder / WEIGHTS_FILE, defaultdict(list)
    saved, state = read_state(path), dict[str, Array]()
    for node in tree.graph.nodes:
        for name, weight in node.weights.items():
            keys[weight.layer.key].append(f"{tree.paths[node]}.{name}")
    with reading_manifest(folder) as manifest:
        for layer, own in keys.items():
            for key, entry in zip(
                own, manifest["layers"][layer]["weights"], strict=True
            ):
                # Of shared tensors any one may be saved. A second, other one is odd.
                if (array := saved.get(entry["key"])) is not None:
                    first = state.setdefault(tree.shared.get(key, key), array)
                    if first is array or np.array_equal(first, array):
                        del saved[entry["key"]]
    odd = [key for key in saved if not key.endswith(".num_batches_tracked")]
    for key, weight in tree.weights.items():
        if key not in state or state[key].shape != weight.array.shape:
            odd.append(key)
    if odd:
        raise ConversionError(
            f"{path} no longer fits its prototxt, at {listing(odd)}. Only weights can "
            "go back to Caffe's layers, not changes to the model itself."
        )
    return {key: np.asarray(array, np.float32) for key, array in state.items()}
