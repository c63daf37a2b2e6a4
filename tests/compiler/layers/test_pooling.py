"""Pooling of every kind."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from caffe2torch import runtime
from caffe2torch.compiler.layers.pooling import Windows
from caffe2torch.reference.layers.pooling import pool as reference_pool
from caffe2torch.reference.layers.pooling import spans
from support.nets import declare, layer
from support.parity import assert_parity_at, assert_portable
from support.strategies import h_w, sides

METHODS = st.sampled_from(["MAX", "AVE", "STOCHASTIC"])
MAPS = st.lists(sides(1, 12).map(lambda s: {"x": (2, 3, *s)}), min_size=4, max_size=4)


def pool(fields, top=None):
    return layer("Pooling", "y", "x", top=top, fields=f"pooling_param {{ {fields} }}")


@pytest.mark.parametrize(("how", "kind"), [("MAX", "MaxPool"), ("AVE", "AvgPool")])
def test_the_chosen_module_is_right_for_every_small_window(how, kind):
    random = np.random.RandomState(0)
    for k, s, p, other_pad, ceil in itertools.product(
        range(1, 5), range(1, 6), range(4), range(2), (True, False)
    ):
        if p >= k:
            continue
        geometry = ((k, 2), (s, 2), (p, other_pad), ceil)
        windows = Windows(*geometry)
        chosen = windows.stock(kind) or windows.runtime(kind)
        home = nn if chosen.name.startswith("nn.") else runtime
        module = getattr(home, chosen.name.removeprefix("nn."))(**chosen.arguments)
        for size in ((n, 3) for n in range(1, 9) if windows.counts((n, 3))[0] > 0):
            x = np.float32(random.uniform(-1, 1, (1, 1, *size)))
            with np.errstate(invalid="ignore"):
                expected = reference_pool(x, how, spans(size, *geometry))
            found = module(torch.tensor(x))
            assert found.shape[2:] == expected.shape[2:] == windows.counts(size)
            np.testing.assert_allclose(found, expected, 1e-5, 1e-6)


@settings(max_examples=100)
@given(
    data=st.data(),
    how=METHODS,
    kernel=sides(1, 5),
    stride=sides(1, 5),
    rounding=st.sampled_from(["", "round_mode: FLOOR", "ceil_mode: false"]),
    dialect=st.sampled_from(["bvlc", "cpfp", "darknet-tiny"]),
    mask=st.booleans(),
    maps=MAPS,
)
def test_any_window(nets, data, how, kernel, stride, rounding, dialect, mask, maps):
    random = how == "STOCHASTIC"
    pad = [0 if random else data.draw(st.integers(0, k - 1)) for k in kernel]
    fields = f"pool: {how} {h_w(kernel=kernel, stride=stride, pad=pad)} {rounding}"
    text = pool(fields, ["y", "mask"] if mask and how == "MAX" else None)
    assert_parity_at(
        nets,
        text,
        *maps,
        low=0 if random else -1,
        dialect=dialect,
        refusals="would make",
    )


@given(how=METHODS, bins=sides(1, 4), maps=MAPS)
def test_bins_follow_the_input(nets, how, bins, maps):
    assert_parity_at(
        nets,
        pool(f"pool: {how} {h_w(bin=bins)}"),
        *maps,
        low=0,
        refusals="cannot split",
    )


@given(how=METHODS, height=st.integers(1, 3), maps=MAPS)
def test_spp(nets, how, height, maps):
    fields = f"spp_param {{ pool: {how} pyramid_height: {height} }}"
    assert_parity_at(
        nets,
        layer("SPP", "y", "x", fields=fields),
        *maps,
        low=0,
        refusals="cannot split",
    )


@given(
    how=st.sampled_from(["MAX", "AVE pad: 1", "AVE"]),
    kernel=sides(1, 3),
    stride=sides(1, 3),
    sizes=st.lists(sides(1, 7, 3), min_size=3, max_size=3),
)
def test_pooling_3d(nets, how, kernel, stride, sizes):
    fields = (
        f"pooling3d_param {{ pool: {how} kernel_size: {kernel[0]} stride: {stride[0]} "
        f"kernel_depth: {kernel[1]} temporal_stride: {stride[1]} }}"
    )
    text = layer("Pooling3D", "y", "x", fields=fields)
    assert_parity_at(
        nets, text, *({"x": (1, 2, *size)} for size in sizes), refusals="would make"
    )


def test_global_pooling_gives_a_mask(nets):
    text = pool("global_pooling: true", ["y", "mask"])
    assert_parity_at(nets, text, {"x": (1, 2, 3, 4)}, {"x": (2, 2, 7, 5)})


def test_a_mask_is_exact_in_half_precision():
    x = torch.zeros(1, 1, 70, 70, dtype=torch.bfloat16)
    x[..., 69, 69] = 1
    assert runtime.MaxPoolWithMask((2, 2), (2, 2))(x)[1].max() == 70 * 70 - 1


def test_stochastic_pooling_draws_in_proportion(nets):
    text = declare("x", 1, 1, 2, 2) + pool("pool: STOCHASTIC kernel_size: 2")
    model = nets.load(text, phase="train")
    x = torch.tensor([[0.0, 1], [3, 4]]).repeat(4000, 1, 1, 1).requires_grad_()
    torch.manual_seed(0)
    model(x).sum().backward()
    torch.testing.assert_close(x.grad.mean(0), x[0] / 8, rtol=0, atol=0.03)
    assert model.eval()(x).unique().tolist() == [26 / 8]
    assert model(torch.zeros(1, 1, 2, 2)) == 0


@pytest.mark.parametrize(
    ("own", "net", "values"), [("TEST", "train", [2.5]), ("TRAIN", "test", [1, 3])]
)
def test_stochastic_pooling_keeps_its_own_phase(nets, own, net, values):
    fields = f"phase: {own} pooling_param {{ pool: STOCHASTIC global_pooling: true }}"
    text = declare("x", 1, 1, 1, 2) + layer("Pooling", "y", "x", fields=fields)
    x = torch.tensor([1.0, 3]).repeat(99, 1, 1, 1)
    torch.manual_seed(0)
    assert nets.load(text, phase=net)(x).unique().tolist() == values


def attention(fields):
    fields = f"att_pooling_param {{ {fields} }}"
    return layer("AttPooling", "y", "x", "weights", fields=fields)


@given(kernel=st.integers(1, 3), geometry=sides(1, 2), pad=st.integers(0, 2))
def test_local_attention_weights_each_tap(nets, kernel, geometry, pad):
    stride, gap = geometry
    x = torch.rand(2, 3, 7, 6, generator=torch.manual_seed(0))
    grid = nn.Conv2d(3, 1, kernel, stride, pad, gap)(x).shape[2:]
    weights = torch.rand(2, kernel**2, *grid)
    text = attention(
        f"kernel_size: {kernel} stride: {stride} pad: {pad} dilation: {gap}"
    )
    model = assert_parity_at(nets, text, {"x": x.shape, "weights": weights.shape})
    taps = nn.Unfold(kernel, gap, pad, stride)(x).reshape(2, 3, -1, *grid)
    torch.testing.assert_close(model(x, weights), (taps * weights[:, None]).sum(2))


@pytest.mark.parametrize(
    ("fields", "side"),
    [
        ("", 3),
        ("kernel_size: 3 dilation: 3", 7),
        ("kernel_size: 3 dilation: 2 pad: 1", 3),
    ],
)
def test_global_attention(nets, fields, side):
    shapes = {"x": (2, 4, side, side), "weights": (2, 9, 5, 6)}
    model = assert_parity_at(nets, attention(f"att_mode: GLOBAL {fields}"), shapes)
    x, weights = torch.rand(shapes["x"]), torch.zeros(shapes["weights"])
    weights[:, 4] = 1
    centre = x[:, :, side // 2, side // 2, None, None]
    torch.testing.assert_close(model(x, weights), centre.expand(2, 4, 5, 6))


@pytest.mark.parametrize(
    "text",
    [
        pool("pool: MAX kernel_size: 3 stride: 2 pad: 2"),
        pool("pool: AVE kernel_size: 3 stride: 2 pad: 2"),
        pool("pool: AVE kernel_size: 1 stride: 4"),
        pool("pool: STOCHASTIC kernel_size: 3 stride: 2"),
        layer("SPP", "y", "x", fields="spp_param { pyramid_height: 2 }"),
    ],
)
def test_runtime_pools_are_portable(nets, text):
    assert_portable(nets.load(declare("x", 1, 2, 7, 6) + text), (1, 2, 7, 6))


def test_attention_is_portable(nets):
    shapes = (1, 2, 4, 5), (1, 9, 4, 5)
    inputs = declare("x", *shapes[0]) + declare("weights", *shapes[1])
    assert_portable(nets.load(inputs + attention("kernel_size: 3 pad: 1")), *shapes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (pool("kernel_size: 2 pad: 2"), "smaller than its kernel"),
        (pool("kernel_size: 2 pad_h: 1"), "both pad_h and pad_w"),
        (pool("kernel_size: 2 stride: 0"), "1 or more"),
        (pool("kernel_size: 9"), "would make"),
        (pool("kernel_size: 2 global_pooling: true"), "globally"),
        (pool("kernel_size: 2 pool: AVE", ["y", "mask"]), "makes 1 tops"),
        (pool("kernel_size: 3 pool: STOCHASTIC pad: 1"), "only MAX and AVE"),
        (pool("bin_size: 9"), "9x9 bins"),
        (layer("SPP", "y", "x"), "pyramid_height"),
        (layer("SPP", "y", "x", fields="spp_param { pyramid_height: 999 }"), "bins"),
        (layer("AttPooling", "y", "x", "x"), "kernel_size"),
    ],
)
def test_refusals(nets, text, message):
    assert message in nets.refusal(declare("x", 1, 4, 5, 6) + text)
