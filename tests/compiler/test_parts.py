"""Towers, heads, the check at the input, and loading around a new head."""

import pytest
import torch
from torch import nn

import caffe2torch
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.options import Options
from support import DEMO, assert_ruff_clean, import_file
from support.nets import conv, declare, layer


def tower(mark):
    text, x = "", "data"
    for stage in (1, 2, 3):
        for step in (1, 2, 3):
            name = f"conv{stage}_{step}{mark}"
            text += conv(name, x, 4 * stage, 3, "stride: 2" * (step == 1))
            text, x = text + layer("ReLU", f"relu{name[4:]}", name, top=name), name
    return text


def head(name, coarse, fine):
    zoom = "interp_param { zoom_factor: 2 }"
    text = conv(f"{name}_a", fine, 3) + conv(f"{name}_b", f"{name}_a", 2)
    text += layer("Interp", f"{name}_up", coarse, fields=zoom)
    text += layer("Concat", f"{name}_cat", f"{name}_up", f"{name}_b")
    return text + conv(f"{name}_c", f"{name}_cat", 2) + conv(name, f"{name}_c", 2)


TWO_STAGES = declare("data", 1, 3, 33, 33) + tower("") + conv("coarse", "conv3_3", 2)
TWO_STAGES += tower("_fine") + conv("deep", "conv3_3_fine", 2)
TWO_STAGES += layer("Eltwise", "sum", "coarse", "deep")
TWO_STAGES += head("first", "sum", "conv2_3_fine") + head(
    "last", "first", "conv1_3_fine"
)


@pytest.mark.parametrize("any_size", [False, True])
def test_towers_and_heads_become_classes(nets, any_size):
    folder = nets.convert(TWO_STAGES, any_size=any_size)
    assert_ruff_clean(folder)
    model = import_file(folder / "model.py").load()
    assert {name: type(x).__name__ for name, x in model.named_children()} == {
        "tower1": "Tower",
        "fine_tower": "FineTower",
        "head1": "RefinementHead",
        "head2": "RefinementHead",
    }
    assert hasattr(model.fine_tower, "conv1")
    nets.assert_parity(TWO_STAGES)


def test_with_any_size_a_zoom_follows_the_map_that_it_joins(nets):
    files = nets.files(TWO_STAGES)
    plain, free = (caffe2torch.load(*files, any_size=flag) for flag in (False, True))
    x = torch.rand(1, 3, 41, 49)
    torch.testing.assert_close(free(x), plain(x))
    assert free(torch.rand(1, 3, 30, 44)).shape == (1, 2, 15, 22)


def test_the_input_is_checked_once_for_just_the_sizes_that_caffe_takes():
    model = caffe2torch.load(*DEMO)
    assert [name for name, _ in model.named_modules() if "check" in name] == [
        "check_data"
    ]
    for size in [(side, 97) for side in range(86, 108)] + [(97, 90), (97, 99)]:
        try:
            prepare(*DEMO, Options(input_shapes={"data": (1, 3, *size)}))
        except caffe2torch.ConversionError:
            with pytest.raises(ValueError, match="fixes its input size"):
                model(torch.zeros(1, 3, *size))
        else:
            assert model(torch.zeros(1, 3, *size)).isfinite().all()


def test_load_takes_a_device_and_a_changed_model(nets):
    emitted = import_file(nets.convert(TWO_STAGES) / "model.py")
    assert all(p.is_meta for p in emitted.load(device="meta").parameters())
    whole = emitted.load()
    changed = type(whole)()
    changed.head2.conv4 = nn.Conv2d(2, 7, 1)
    with pytest.warns(
        match=r"Not loaded: \['head2.conv4.weight', 'head2.conv4.bias'\]"
    ):
        assert emitted.load(model=changed) is changed
    torch.testing.assert_close(changed.tower1.state_dict(), whole.tower1.state_dict())
