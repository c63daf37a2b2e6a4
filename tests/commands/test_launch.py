"""Which device `run` and `train` ask for. No GPU is needed to be refused one."""

import pytest
import torch

from caffe2torch import ConversionError
from caffe2torch.commands.launch import joined


@pytest.mark.parametrize(
    ("name", "launched", "in_step", "asked"),
    [
        ("cuda", False, True, "cuda:2"),
        ("cuda:5", False, True, "cuda:5"),
        ("cuda", True, False, "cuda:3"),
        ("cuda:5", True, False, "cuda:5"),
        ("cuda:5", True, True, "cuda:3"),
    ],
)
def test_the_choice_of_gpu(monkeypatch, name, launched, in_step, asked):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    for variable in ("RANK", "LOCAL_RANK", "WORLD_SIZE") * launched:
        monkeypatch.setenv(variable, "4" if variable == "WORLD_SIZE" else "3")
    with pytest.raises(ConversionError, match=asked), joined(name, 2, in_step):
        pass
