"""Recurrent layers: the model against the reference, and the state that they keep."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.parity import assert_agree, net_for, one_layer, run

randoms = st.integers(0, 999).map(np.random.RandomState)
small = st.integers(1, 3)
STATES = {"LSTM": "hc", "RNN": "h", "ConvLSTM": "hc"}
WIDTH_2 = "recurrent_param { num_output: 2 }"
KERNEL_1 = "lstm_conv_param { num_output: 2 kernel_size: 1 }"
SEQUENCES = [
    ("LSTM", (3,), WIDTH_2),
    ("RNN", (3,), WIDTH_2),
    ("ConvLSTM", (3, 2, 4), KERNEL_1),
]


def sequence(random, *shape):
    return {
        "x": random.normal(0, 1, shape),
        "cont": random.choice([0, 1, 1, 0.5], shape[:2]),
    }


def expose(random, inputs, type, *features):
    """Add a first state to the inputs, and name the tops."""
    for name in STATES[type]:
        inputs[f"{name}0"] = random.normal(0, 1, (1, inputs["x"].shape[1], *features))
    return ["y", *STATES[type]]


@given(
    st.sampled_from(["LSTM", "RNN"]),
    st.lists(small, min_size=3, max_size=4),
    small,
    randoms,
    st.booleans(),
    st.booleans(),
)
def test_lstm_and_rnn(nets, type, shape, width, random, static, exposed):
    inputs = sequence(random, *shape)
    if static:
        inputs["static"] = random.normal(0, 1, (shape[1], 2, 3))
    tops = expose(random, inputs, type, width) if exposed else ["y"]
    fields = f"recurrent_param {{ num_output: {width} expose_hidden: {int(exposed)} }}"
    assert_agree(nets, type, inputs, fields, tops)


@st.composite
def convolutions(draw, type):
    kernel, dilation = (
        draw(st.sampled_from([(1, 1), (3, 3), (1, 3)])),
        draw(st.integers(1, 2)),
    )
    pad = [dilation * (k // 2) for k in kernel]
    return (
        f'lstm_conv_param {{ type: "{type}" num_output: 4 kernel_size: {list(kernel)} '
        f"pad: {pad} dilation: {dilation} group: {draw(st.integers(1, 2))} "
        f"bias_term: {draw(st.integers(0, 1))} }}"
    )


@given(
    st.sampled_from([["all"], ["input", "hidden"], ["hidden", "input"]]),
    st.sampled_from(
        ["", "disable_hadamard: true", "ignore_x: true", "num_axes_hadamard: 0"]
        + [f"axis_hadamard: 2 num_axes_hadamard: {n}" for n in (1, 3)]
    ),
    st.tuples(small, small, st.just(2), small, small),
    randoms,
    st.booleans(),
    st.booleans(),
    st.data(),
)
def test_conv_lstm(nets, types, debug, shape, random, static, exposed, data):
    inputs = sequence(random, *shape)
    if static and "ignore_x" not in debug:
        inputs["static"] = random.normal(0, 1, (1, shape[1], 6, *shape[3:]))
    tops = expose(random, inputs, "ConvLSTM", 4, *shape[3:]) if exposed else ["y"]
    fields = "".join(data.draw(convolutions(type)) for type in types)
    fields += f"lstm_debug_param {{ {debug} }}"
    fields += f"recurrent_param {{ expose_hidden: {int(exposed)} }}"
    assert_agree(nets, "ConvLSTM", inputs, fields, tops)


@given(st.tuples(*[small] * 7), st.sampled_from("XY"), st.integers(0, 1), randoms)
def test_renet_lstm(nets, sizes, direction, peephole, random):
    batch, channels, rows, columns, height, width, hidden = sizes
    x = random.normal(0, 1, (batch, channels, rows * height, columns * width))
    fields = (
        f"renet_lstm_param {{ num_output: {hidden} direction: {direction}_DIR "
        f"patch_height: {height} patch_width: {width} peephole: {peephole} }}"
    )
    assert_agree(nets, "ReNetLSTM", {"x": x}, fields)


@pytest.mark.parametrize(("type", "features", "fields"), SEQUENCES)
def test_a_sequence_goes_on_from_one_call_to_the_next(nets, type, features, fields):
    inputs = sequence(np.random.RandomState(0), 4, 2, *features)
    inputs["cont"][:] = 1
    model = nets.load(net_for(type, inputs, fields))
    whole = run(model, inputs)["y"]
    assert not torch.allclose(run(model, inputs)["y"], whole)
    model.it.reset()
    with torch.inference_mode():
        first = run(model, {name: x[:1] for name, x in inputs.items()})["y"]
    rest = run(model, {name: x[1:] for name, x in inputs.items()})["y"]
    torch.testing.assert_close(torch.cat([first, rest]), whole)
    rest.sum().backward()
    run(model, inputs)["y"].sum().backward()  # which must not reach the last call
    narrower = run(model, {name: x[:, :1] for name, x in inputs.items()})["y"]
    torch.testing.assert_close(narrower, whole[:, :1])


@pytest.mark.parametrize(("type", "features", "fields"), SEQUENCES)
def test_sequences_compile_whole(nets, type, features, fields):
    inputs = sequence(np.random.RandomState(0), 2, 2, *features)
    plain, other = (nets.load(net_for(type, inputs, fields)) for _ in range(2))
    other.compile(fullgraph=True, backend="eager")
    for _ in range(2):
        torch.testing.assert_close(run(other, inputs), run(plain, inputs))


def test_peepholes_fix_the_size(nets):
    model = nets.load(
        one_layer("ConvLSTM", {"x": (1, 1, 3, 2, 4), "cont": (1, 1)}, KERNEL_1)
    )
    with pytest.raises(ValueError, match="fixes its input size"):
        model(torch.zeros(1, 1, 3, 1, 4), torch.zeros(1, 1))


@pytest.mark.parametrize(
    ("type", "shapes", "fields", "cause"),
    [
        ("LSTM", [(4, 2), (4, 2)], WIDTH_2, "time, batch and features"),
        ("LSTM", [(4, 2, 3), (2, 4)], WIDTH_2, "to be 4x2"),
        ("LSTM", [(4, 2, 3), (4, 2)], "", "a blob of 0x3"),
        ("LSTM", [(4, 2, 3), (4, 2), (1, 2, 2), (1, 2, 2)], WIDTH_2, "expose_hidden"),
        ("RNN", [(4, 2, 3), (4, 2), (3, 3)], WIDTH_2, "cannot join"),
        ("ConvLSTM", [(1, 1, 3, 4, 4), (1, 1)], "", "needs one lstm_conv_param"),
        (
            "ConvLSTM",
            [(1, 1, 3, 4, 4), (1, 1)],
            KERNEL_1.replace("1", "3"),
            "must keep its map's size",
        ),
        (
            "ReNetLSTM",
            [(1, 1, 3, 4)],
            "renet_lstm_param { patch_height: 2 }",
            "2x1 patches",
        ),
    ],
)
def test_refusals(nets, type, shapes, fields, cause):
    bottoms = dict(zip("abcd", shapes, strict=False))
    assert cause in nets.refusal(one_layer(type, bottoms, fields))
