"""What earlier releases wrote still opens. See fixtures/README.md."""

import re
import shutil

import pytest
import torch
from safetensors.torch import load_file

from support import DEMO, FIXTURES, run_cli
from support.jobs import read_log
from support.verifying import verified

IMAGES, MASKS = FIXTURES / "demo/images", FIXTURES / "demo/masks"


@pytest.fixture
def released(tmp_path):
    shutil.copytree(FIXTURES / "demo", tmp_path / "demo")
    return shutil.copytree(FIXTURES / "released", tmp_path / "released") / "0.1.0"


def test_a_folder_runs(released, tmp_path):
    result = run_cli(
        "run", released / "demo", IMAGES, "-o", tmp_path / "o", "--masks", MASKS
    )
    assert result.exit_code == 0, result.output
    assert float(re.search(r"IoU +([\d.]+)", result.output)[1]) > 0.92


@pytest.mark.parametrize("flags", [(), ("--scale", 2)])
def test_a_grayscale_folder_runs(released, tmp_path, flags):
    result = run_cli("run", released / "gray", IMAGES, "-o", tmp_path / "o", *flags)
    assert result.exit_code == 0 and "grayscale, minus (128)" in result.output


def test_a_folder_verifies(released):
    assert verified(*DEMO, "--model", released / "demo")["verdict"] == "agrees"


def test_a_folder_is_still_ours_to_replace(released):
    assert run_cli("convert", *DEMO, "-o", released / "demo").exit_code == 0


def test_a_snapshot_resumes_as_one_of_today_does(released, tmp_path):
    job = (
        "train",
        released / "solver.prototxt",
        "--weights",
        DEMO[1],
        "--batch-size",
        2,
    )
    # Dropout's masks differ between builds of torch, so both get the same arrays.
    assert run_cli(*job, "-o", tmp_path / "today").exit_code == 0
    shutil.rmtree(tmp_path / "today/iter_4")
    for name in ("weights.safetensors", "solver.safetensors"):
        shutil.copy(released / "training/iter_2" / name, tmp_path / "today/iter_2")
    assert "iter_2" in run_cli(*job, "-o", tmp_path / "today", "--resume").output
    result = run_cli(*job, "-o", released / "training", "--resume")
    assert result.exit_code == 0 and "iter_2" in result.output, result.output
    resumed, expected = (
        load_file(folder / "iter_4/weights.safetensors")
        for folder in (released / "training", tmp_path / "today")
    )
    torch.testing.assert_close(resumed, expected, rtol=1e-4, atol=1e-5)
    assert [row["iteration"] for row in read_log(released / "training")] == list("1234")
