"""The emitted model and the NumPy reference, against values from real Caffe."""

import numpy as np
import pytest
import torch

import caffe2torch
from caffe2torch.compiler.emit.weights_file import state_arrays
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.formats.state_file import read_state
from caffe2torch.model.to_caffe import export_caffemodel
from caffe2torch.options import Options
from support import assert_ruff_clean
from support.cases import Case, case_folders
from support.parity import reference_blobs


def pytest_generate_tests(metafunc):
    cases = map(Case, case_folders(metafunc.config, "case.json"))
    cases = [case for case in cases if "blobs" in case.info]
    metafunc.parametrize("case", cases, ids=lambda case: case.folder.name)


@pytest.fixture
def files(case, tmp_path):
    files = case.files(tmp_path)
    if "may_refuse" in case.info:
        try:
            prepare(*files, Options(**case.options()))
        except caffe2torch.ConversionError:
            pytest.skip(f"refused, since {case.info['may_refuse']}")
    yield files
    for written in tmp_path.rglob("weights.*"):  # published models are large
        written.unlink()


def blobs_of(model, inputs):
    result = model(*(inputs[name] for name in model.input_names))
    return result if isinstance(result, dict) else {model.output_names[0]: result}


def test_model_matches_caffe(case, files, device):
    model = caffe2torch.load(*files, **case.options()).to(device)
    gradients = [key[5:] for key in case.arrays if key.startswith("grad/")]
    inputs = {
        name: torch.tensor(value, device=device, requires_grad=name in gradients)
        for name, value in case.inputs().items()
    }
    with torch.set_grad_enabled(bool(gradients)):
        blobs = blobs_of(model, inputs)
    assert {blob.device.type for blob in blobs.values()} == {device.type}
    case.assert_matches({name: blob.detach().cpu() for name, blob in blobs.items()})
    if gradients:
        seeds = {
            n: torch.tensor(case.arrays[f"seed/{n}"], device=device)
            for n in case.info["outputs"]
        }
        sum((blobs[name] * seed).sum() for name, seed in seeds.items()).backward()
    for name in gradients:
        expected = case.arrays[f"grad/{name}"]
        margin = 1e-4 * np.abs(expected).max()
        np.testing.assert_allclose(inputs[name].grad.cpu(), expected, 0, margin)


def test_optimized_model_matches_caffe(case, files, device):
    if case.info["phase"] == "train":
        pytest.skip("an optimized model is for inference")
    # An inner blob that is asked for would keep its layer from being merged.
    names = [name for name in case.info["outputs"] if name in case.info["blobs"]]
    names = names or list(case.info["blobs"])
    options = {**case.options(), "outputs": names, "optimize": True}
    model = caffe2torch.load(*files, **options).to(device)
    inputs = {name: torch.tensor(x, device=device) for name, x in case.inputs().items()}
    with torch.no_grad():
        blobs = blobs_of(model, inputs)
    case.assert_matches({name: blobs[name].cpu() for name in names}, names)


def test_reference_matches_caffe(case, files):
    done = prepare(*files, Options(**case.options()))
    case.assert_matches(reference_blobs(done, case.inputs(), case.info["blobs"]))


def test_emitted_files_pass_ruff(case, files, tmp_path):
    assert_ruff_clean(caffe2torch.convert(*files, tmp_path / "out", **case.options()))


def test_weights_survive_the_way_back(case, files, tmp_path):
    first = caffe2torch.convert(*files, tmp_path / "first", **case.options())
    ways = [first]
    if "may_refuse" not in case.info:  # Caffe itself mishandles those
        ways.append(tmp_path / "weights.back")
        export_caffemodel(first, ways[-1])
    options = {**case.options(), "init_missing": False}
    expected = read_state(first / "weights.safetensors")
    for weights in ways if expected and files[1] else ():
        found = state_arrays(prepare(files[0], weights, Options(**options)).tree)
        assert found.keys() == expected.keys()
        for key, values in expected.items():
            np.testing.assert_allclose(found[key], values, 3e-7, err_msg=key)
