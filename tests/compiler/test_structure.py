"""Blocks, stages and names come from the graph, and change no result."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import caffe2torch
from caffe2torch.compiler.structure.names import attribute_names
from support import assert_ruff_clean, run_python
from support.nets import conv, declare, layer

DATA = declare("data", 2, 4, 9, 7)


def unit(name, bottom, channels, kernel=1, fields=""):
    return (
        conv(name, bottom, channels, kernel, fields=fields)
        + layer("BatchNorm", f"{name}/bn", name, top=name)
        + layer("Scale", f"{name}/s", name, top=name, fields="scale_param{bias_term:1}")
        + layer("ReLU", f"{name}/relu", name, top=name)
    )


def residual(name, bottom, width=2):
    return (
        unit(f"{name}_a", bottom, width)
        + unit(f"{name}_b", f"{name}_a", width, 3)
        + conv(f"{name}_c", f"{name}_b", 4)
        + layer("Eltwise", name, bottom, f"{name}_c")
        + layer("ReLU", f"{name}_relu", name, top=name)
    )


def fire(name, bottom):
    return (
        unit(f"{name}/squeeze", bottom, 3)
        + unit(f"{name}/e1", f"{name}/squeeze", 2)
        + unit(f"{name}/e3", f"{name}/squeeze", 2, 3)
        + layer("Concat", name, f"{name}/e1", f"{name}/e3")
    )


def chain(make, names, bottom="data"):
    return DATA + "".join(map(make, names, [bottom, *names]))


def random_net(seed):
    """Blocks on random earlier blobs, with skips, shared weights and taps."""
    draw, text, blobs = random.Random(seed), DATA, ["data"]
    for index in range(draw.randint(3, 14)):
        name = draw.choice(["res2_{}", "{}", "layer-{}", "long_" * 9 + "{}"]).format(
            index
        )
        bottom = blobs[-1] if draw.random() < 0.8 else draw.choice(blobs)
        operation = draw.choice(["coeff: [2, -1]", "operation: MAX", ""])
        join = f"eltwise_param {{ {operation} }}"
        text += draw.choice(
            [
                residual(name, bottom, draw.randint(2, 3)),
                residual(name, bottom),
                fire(name, bottom),
                unit(name, bottom, 4, 3, fields='param { name: "shared" }'),
                layer("ReLU", name, bottom),
                layer("Eltwise", name, bottom, draw.choice(blobs), fields=join),
            ]
        )
        blobs.append(name)
    inner = [part.partition('"')[0] for part in text.split('top: "')[1:]]
    return text, [blobs[-1], *draw.sample(inner, draw.randint(0, 2))]


@pytest.mark.parametrize("seed", range(40))
def test_structured_and_flat_agree_on_random_graphs(nets, seed):
    text, outputs = random_net(seed)
    files, x = nets.files(text), torch.randn(2, 4, 9, 7, requires_grad=True)
    results = []
    for flat in (False, True):
        result = caffe2torch.load(*files, outputs=outputs, flat=flat)(x)
        blobs = list(result.values()) if isinstance(result, dict) else [result]
        results.append((blobs, torch.autograd.grad(sum(b.sum() for b in blobs), x)))
    torch.testing.assert_close(results[0][0], results[1][0], rtol=0, atol=0)
    torch.testing.assert_close(results[0][1], results[1][1], rtol=1e-4, atol=1e-4)
    report = nets.assert_parity(text, outputs=outputs)
    unseen = {row.layer.type for row in report.rows if row.error is None}
    assert unseen <= {"BatchNorm", "Eltwise", "Concat"}


def test_emitted_files_pass_ruff_and_strict_mypy(nets, tmp_path):
    for seed in range(12):
        text, outputs = random_net(seed)
        nets.convert(
            text, outputs=outputs, flat=seed % 4 == 0, phase=("test", "train")[seed % 2]
        )
    assert_ruff_clean(tmp_path)
    run_python("-m", "mypy", "--strict", "--explicit-package-bases", ".", cwd=tmp_path)


def test_equal_blocks_become_a_class_and_a_stage(nets):
    model = nets.load(chain(residual, [f"res4_{n}" for n in range(1, 12)]))
    assert [type(block).__name__ for block in model.res4] == ["Bottleneck"] * 11
    assert [name for name, _ in model.res4[0].named_children()] == [
        "a",
        "b",
        "c",
        "relu",
    ]


def test_a_fire_module_keeps_its_squeeze(nets):
    model = nets.load(chain(fire, ["fire2", "fire3", "fire4"]))
    assert [type(block).__name__ for block in model.fire2_to_fire4] == ["Fire"] * 3


def test_a_net_without_repeats_stays_flat(nets):
    model = nets.load(chain(residual, ["only"]))
    assert not any(list(child.children()) for child in model.children())


def test_a_shared_blob_is_one_parameter(nets):
    shared = 'param { name: "w" }'
    text = chain(lambda *wires: unit(*wires, 4, fields=shared), list("abcd"))
    first, *_, last = nets.load(text).a_to_d
    assert first.conv.weight is last.conv.weight
    assert first.conv.bias is not last.conv.bias


def test_an_activation_is_in_place_only_on_a_private_value(nets):
    text = DATA + layer("ReLU", "first", "data") + conv("c", "first", 2)
    text += layer("ReLU", "second", "c")
    assert not nets.load(text).first.inplace
    assert nets.load(text).second.inplace
    assert not nets.load(text, outputs=["c", "second"]).second.inplace


@given(st.lists(st.text() | st.sampled_from(["class", "training", "1", "a/b", "a_b"])))
def test_any_texts_become_distinct_usable_attributes(texts):
    space, module = attribute_names(), torch.nn.Sequential()
    for text in texts * 2:
        name = space.claim(text, "conv")
        compile(f"self.{name} = 1", "name", "exec")
        module.add_module(name, torch.nn.ReLU())
    assert len(module) == 2 * len(texts)


def test_repeated_heads_become_a_class_that_takes_a_second_input(nets):
    text, up = DATA, "convolution_param { num_output: 1 kernel_size: 3 }"
    for side in "abcd":
        text += conv(f"score_{side}", "data", 1)
        text += layer("Deconvolution", f"up_{side}", f"score_{side}", fields=up)
        offset = "crop_param { offset: 1 }"
        text += layer("Crop", "crop", f"up_{side}", "data", top=side, fields=offset)
    model = nets.load(text)
    assert [type(head).__name__ for head in model.children()] == ["ConvDeconvCrop"] * 4
    nets.assert_parity(text)


def test_layers_of_one_name_are_called_after_their_blobs(nets):
    text = DATA + layer("ReLU", "r", "data", top="a") + layer("ReLU", "r", "a", top="b")
    assert [name for name, _ in nets.load(text).named_children()] == ["a", "b"]


def test_twin_towers_are_tied_in_one_line_a_stage(nets):
    def tower(side):
        def make(name, bottom):
            return unit(name, bottom, 4, fields=f'param {{ name: "w{name[-1]}" }}')

        return chain(make, [f"{side}1_{n}" for n in range(4)]).removeprefix(DATA)

    text = DATA + tower("left") + tower("right")
    source = (nets.convert(text) / "model.py").read_text()
    assert 'share(self.right1, self.left1, "conv.weight")' in source
    model = nets.load(text)
    assert model.right1[3].conv.weight is model.left1[3].conv.weight
    assert model.right1[3].norm.weight is not model.left1[3].norm.weight
