"""Which device a command takes, and its precision. Mocks stand in for the GPUs."""

from contextlib import nullcontext

import pytest
import torch

from caffe2torch import ConversionError
from caffe2torch.commands import launch
from support import run_python


@pytest.fixture
def backends(monkeypatch):
    """Takes every device on trust. Holds the backends of the groups that are made."""
    made = []
    monkeypatch.setattr(launch, "computing_on", lambda x: nullcontext(torch.device(x)))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    group = launch.distributed
    monkeypatch.setattr(group, "init_process_group", lambda x, **_: made.append(x))
    monkeypatch.setattr(group, "destroy_process_group", lambda: None)
    monkeypatch.setattr(group, "get_rank", lambda: 3)
    return made


@pytest.mark.parametrize(
    ("name", "gpus", "launched", "in_step", "taken", "backend"),
    [
        ("cuda", 8, False, True, "cuda:2", []),
        ("cuda", 1, False, True, "cuda:0", []),
        (None, 2, False, True, "cuda:0", []),
        ("cuda:5", 8, False, True, "cuda:5", []),
        ("mps", 0, False, True, "mps", []),
        ("cuda", 8, True, False, "cuda:3", ["gloo"]),
        ("cuda:5", 8, True, False, "cuda:5", ["gloo"]),
        ("cuda:5", 4, True, True, "cuda:3", ["nccl"]),
        ("cuda", 2, True, True, "cuda:1", ["gloo"]),
        (None, 1, True, False, "cuda:0", ["gloo"]),
    ],
)
def test_the_choice_of_gpu(
    monkeypatch, backends, name, gpus, launched, in_step, taken, backend
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    for variable in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE") * launched:
        monkeypatch.setenv(variable, "4" if "SIZE" in variable else "3")
    with launch.joined(name, 2, in_step) as processes:
        assert (str(processes.device), backends) == (taken, backend)


def test_a_device_that_is_not_there_is_named():
    with pytest.raises(ConversionError, match="'cuda:99'"):
        launch.joined("cuda:99", 0, True).__enter__()


SETTINGS = """
import torch
from caffe2torch.commands.devices import computing_on
cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul

def check(state, exact):
    before = state()
    with computing_on("cpu"):
        assert not cudnn.allow_tf32 and not matmul.allow_tf32
        assert state() == exact
    assert state() == before != exact

check(lambda: (cudnn.allow_tf32, matmul.allow_tf32), (False, False))
if hasattr(cudnn, "conv"):
    for owner, value in (cudnn.conv, "ieee"), (torch.backends, "tf32"):
        owner.fp32_precision = value
        check(lambda: [x.fp32_precision for x in (cudnn.conv, cudnn.rnn, matmul)],
              ["ieee"] * 3)
"""


def test_commands_use_true_float32_whatever_was_set_and_put_it_back(monkeypatch):
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    run_python("-c", SETTINGS)
