"""A long `run` uses the optimized model, wherever that is the same model."""

import shutil

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

import caffe2torch
from caffe2torch.commands.run import choosing
from support import DEMO, FIXTURES
from support.running import ran, refused

IMAGES = FIXTURES / "demo/images"


@pytest.fixture
def folder(tmp_path):
    return caffe2torch.convert(*DEMO, tmp_path / "demo", mean=(104, 117, 124))


@pytest.fixture
def optimizes(tmp_path, monkeypatch):
    """Whether a long run does, once its results are shown to be a short run's."""
    made, instantiate = [], choosing.instantiate
    monkeypatch.setattr(
        choosing, "instantiate", lambda x: made.append(x) or instantiate(x)
    )

    def run(folder):
        ran(folder, IMAGES, "-o", tmp_path / "short", "--raw")
        assert not made
        monkeypatch.setattr(choosing, "WORTH_OPTIMIZING", 0)
        ran(folder, IMAGES, "-o", tmp_path / "long", "--raw")
        for path in (tmp_path / "short").glob("*.npz"):
            found = np.load(tmp_path / "long" / path.name)
            for name, expected in np.load(path).items():
                np.testing.assert_allclose(found[name], expected, atol=2e-5)
        return bool(made) and made[0].options.optimize

    return run


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_tuned_weights_are_optimized(folder, optimizes):
    path = folder / "weights.safetensors"
    save_file({key: x * 0.9 + 0.01 for key, x in load_file(path).items()}, path)
    assert optimizes(folder)


def test_an_edited_model_runs_as_it_is(folder, optimizes):
    edit(folder / "model.py", "nn.ReLU(inplace=True)", "nn.ELU()")
    assert not optimizes(folder)


def test_an_edited_prototxt_changes_nothing(folder, optimizes):
    edit(folder / "net.prototxt", '"ReLU"', '"ELU"')
    assert not optimizes(folder)


def test_a_folder_without_its_prototxt_runs_as_it_is(folder, optimizes):
    (folder / "net.prototxt").unlink()
    assert not optimizes(folder)


def test_damaged_weights_are_still_named(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "WORTH_OPTIMIZING", 0)
    shutil.copy(DEMO[0], folder / "weights.safetensors")
    assert "Repair model.py" in refused(folder, IMAGES, "-o", tmp_path / "out")
