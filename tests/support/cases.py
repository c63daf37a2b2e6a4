"""Reads a folder of values that were recorded from real Caffe."""

import json

import numpy as np

from support import FIXTURES
from support.nets import write_caffemodel


def case_folders(config, holding):
    """The cases under `--cases` that have a file of this name."""
    roots = config.getoption("--cases") or [FIXTURES / "cases", FIXTURES / "solvers"]
    return sorted({path.parent for root in roots for path in root.rglob(holding)})


def _seeded(spec):
    random = np.random.RandomState(spec["seed"])
    return np.float32(random.uniform(spec["low"], spec["high"], spec["shape"]))


class Case:
    def __init__(self, folder):
        self.folder = folder
        self.info = json.loads((folder / "case.json").read_text())
        self.arrays = np.load(folder / "expected.npz")

    def files(self, scratch):
        weights = next(self.folder.glob("weights.caffemodel*"), None)
        recipe = self.folder / "weights.json"
        if weights is None and recipe.exists():
            saved = json.loads(recipe.read_text())
            layers = ((one["name"], map(_seeded, one["blobs"])) for one in saved)
            weights = write_caffemodel(scratch / "weights.caffemodel", layers)
        return self.folder / "net.prototxt", weights

    def inputs(self):
        return {
            name: _seeded(spec) if "seed" in spec else self.arrays[f"input/{name}"]
            for name, spec in self.info["inputs"].items()
        }

    def options(self):
        return {
            "phase": self.info["phase"],
            "dialect": self.info["dialect"],
            "outputs": list(self.info["blobs"]),
            "input_shapes": {name: x.shape for name, x in self.inputs().items()},
            "init_missing": True,
        }

    def assert_matches(self, blobs, names=None):
        for name in names or self.info["blobs"]:
            found, spec = np.asarray(blobs[name]), self.info["blobs"][name]
            # Old forks give every blob four axes, so a loss is 1x1x1x1 there.
            padded = [*found.shape, 1, 1, 1, 1][:4]
            assert spec["shape"] in (list(found.shape), padded), name
            found, count = found.ravel(), self.info["samples"]
            if found.size > count:
                found = found[np.random.RandomState(0).randint(found.size, size=count)]
            margin = max(1e-4, 20 * spec["noise"]) * (spec["scale"] or 1)
            expected = self.arrays[f"blob/{name}"]
            np.testing.assert_allclose(found, expected, 0, margin, err_msg=name)
