"""Whole commands give on a device what they give on the CPU."""

import re

import numpy as np
import pytest
import torch

import caffe2torch
from caffe2torch.compat import dnn
from support import DEMO, FIXTURES, ROOT, run_cli, run_python
from support.devices import using
from support.jobs import read_log, scorer, seg_data, train, write_job, write_pairs
from support.running import dense_net, pixels_of, ran

IMAGES, MASKS = FIXTURES / "demo/images", FIXTURES / "demo/masks"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    done = run_cli("convert", *DEMO, "--mean", "104,117,124", "-o", folder)
    assert done.exit_code == 0, done.output
    return folder


@pytest.mark.parametrize("flags", [["--as", "map", "--raw"], ["--as", "classes"]])
def test_run_writes_the_same_maps(demo, device, flags, tmp_path):
    for out, name in ("cpu", "cpu"), ("device", device):
        ran(
            demo,
            IMAGES,
            "--masks",
            MASKS,
            *flags,
            "--device",
            name,
            "-o",
            tmp_path / out,
        )
    for image in IMAGES.iterdir():
        expected, found = (
            pixels_of(tmp_path / x / image.name) for x in ("cpu", "device")
        )
        assert np.abs(np.float32(found) - expected).mean() < 0.01


@pytest.mark.parametrize("source", ["solver", "folder"])
def test_train_logs_the_same_losses(nets, device, source, tmp_path):
    """The nets have no dropout, since each device draws its own random numbers."""
    write_pairs(tmp_path)
    pairs = ["--images", tmp_path / "images", "--masks", tmp_path / "masks"]
    job = [write_job(tmp_path, seg_data() + scorer())]
    if source == "folder":
        job = [nets.convert(dense_net(), mean=(128, 128, 128), scale=0.02), *pairs]
    job += ["--test-images", pairs[1], "--test-masks", pairs[3]]
    logs = []
    for out, name in ("cpu", "cpu"), ("device", device):
        for more in [4], [8, "--resume"]:
            train(*job, "--device", name, "-o", tmp_path / out, "--max-iter", *more)
        rows = read_log(tmp_path / out)
        logs.append([float(row["total"]) for row in rows if row["total"]])
    assert logs[0] and logs[1] == pytest.approx(logs[0], rel=1e-3)


def test_verify_agrees(demo, device):
    done = run_cli("verify", demo, "--device", device)
    assert done.exit_code == 0, done.output


def test_cv2_dnn_gives_the_models_output(device):
    x = np.float32(np.random.RandomState(0).uniform(-99, 99, (1, 3, 97, 97)))
    net = dnn.readNetFromCaffe(*map(str, DEMO))
    net.setPreferableTarget(6 if device.type == "cuda" else 0)  # DNN_TARGET_CUDA
    net.setInput(x)
    expected = caffe2torch.load(*DEMO)(torch.tensor(x)).detach().numpy()
    np.testing.assert_allclose(net.forward(), expected, 0, 1e-4 * abs(expected).max())


def test_the_mock_refuses_what_cuda_does():
    with using("mock") as device:
        x = torch.ones(2, device=device)
        assert (x * torch.tensor(2))[torch.tensor([0])].is_cuda
        assert x.cpu().numpy().tolist() == [1, 1]
        with pytest.raises(RuntimeError, match="two devices"):
            x + torch.ones(2)
        with pytest.raises(TypeError, match="to numpy"):
            x.exp().numpy()


def test_a_sample_of_the_gpu_check_passes_on_the_mock():
    cases = ("cases/ctpn_lstm_batch", "cases/ssd_detection_output_codes")
    printed = run_python(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", "--device", "mock"),
        *(f"--cases={FIXTURES / case}" for case in cases),
        "tests/test_cases.py",
        cwd=ROOT,
    )
    assert re.search(r"\nmodel matches caffe +2 +0 +0 ", printed), printed
