"""Activations, dropout, and layers that join bottoms value by value."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.nets import declare, layer
from support.parity import assert_follows_reference, single
from support.strategies import AXES, FLAGS, NUMBERS, block, shapes

LINEAR = {"scale": NUMBERS, "shift": NUMBERS}
FUNCTIONS = {
    **dict.fromkeys(["AbsVal", "BNLL", "Mish", "Sigmoid", "TanH"], st.just("")),
    "Clip": block("clip_param", {"min": NUMBERS, "max": NUMBERS}),
    "Dropout": block("dropout_param", dropout_ratio=st.just(0.3), scale_train=FLAGS),
    "ELU": block("elu_param", alpha=NUMBERS),
    "Exp": block("exp_param", base=NUMBERS, **LINEAR),
    "Log": block("log_param", base=NUMBERS, **LINEAR),
    "Power": block("power_param", power=NUMBERS, **LINEAR),
    "PReLU": block("prelu_param", channel_shared=FLAGS),
    "ReLU6": block("relu6_param", negative_slope=NUMBERS),
    "Swish": block("swish_param", beta=NUMBERS),
    "Threshold": block("threshold_param", threshold=NUMBERS),
}
ONES = torch.ones(2, 50, 3, 4)


def python_layer(kind, param_str):
    module, name = kind.split(".")
    fields = f'module: "{module}" layer: "{name}" param_str: "{param_str}"'
    return f"python_param {{ {fields} }}"


def spatial_dropout(param_str):
    fields = python_layer("spatial_dropout.SpatialDropoutLayer", param_str)
    return single("Python", fields, ONES.shape)


@settings(max_examples=80)
@given(st.data(), st.sampled_from(sorted(FUNCTIONS)), shapes())
def test_functions_of_each_value(nets, data, type, shape):
    assert_follows_reference(
        nets,
        type,
        data.draw(FUNCTIONS[type]),
        shape,
        refusals="names axis|needs a base",
    )


@settings(max_examples=10)
@given(FUNCTIONS["Exp"])
def test_pspnets_exp(nets, fields):
    assert_follows_reference(
        nets,
        "Exp",
        fields,
        [2, 3],
        dialect="pspnet",
        refusals="has a shift|needs a base",
    )


@settings(max_examples=15)
@given(st.data(), shapes(), st.integers(2, 4), st.sampled_from(["SUM", "MAX", "PROD"]))
def test_eltwise(nets, data, shape, count, operation):
    coeff = st.lists(NUMBERS, min_size=count, max_size=count)
    fields = block("eltwise_param", {"operation": st.just(operation)}, coeff=coeff)
    assert_follows_reference(
        nets, "Eltwise", data.draw(fields), *[shape] * count, refusals="takes one coeff"
    )


@given(st.data(), st.sampled_from(["Scale", "Bias"]), shapes(), AXES, st.integers(0, 3))
def test_operands_line_up_at_the_axis(nets, data, type, shape, axis, spanned):
    extra = {"bias_term": FLAGS} if type == "Scale" else {}
    name, counts = f"{type.lower()}_param", st.integers(-2, 2)
    fields = data.draw(block(name, {"axis": st.just(axis)}, num_axes=counts, **extra))
    second = [shape[axis:][:spanned]] * data.draw(st.booleans()) if spanned else []
    assert_follows_reference(
        nets,
        type,
        fields,
        shape,
        *second,
        refusals="cannot join|names axis|needs blob|spans",
    )


@settings(max_examples=5)
@given(shapes(4), st.sampled_from([[], [1, 1]]))
def test_products_with_a_gate(nets, shape, ones):
    assert_follows_reference(
        nets, "Axpy", "", shape[:2] + ones, shape, shape, refusals="cannot join"
    )
    gate = [shape[0], 1, *shape[2:]]
    assert_follows_reference(
        nets, "SpatialProduct", "", shape, gate, refusals="cannot join"
    )
    fields = python_layer("add_weight.addWeight", "")
    assert_follows_reference(
        nets, "Python", fields, shape, gate, refusals="cannot join"
    )


def test_a_tie_for_the_maximum_goes_to_the_second_bottom_then_the_earliest(nets):
    model = nets.load(single("Eltwise", "eltwise_param { operation: MAX }", *[[3]] * 3))
    terms = torch.tensor([[1.0, 1, 0], [1, 0, 1], [1, 1, 1]], requires_grad=True)
    model(*terms).sum().backward()
    assert terms.grad.tolist() == [[0, 1, 0], [1, 0, 1], [0, 0, 0]]


def test_an_elu_with_negative_alpha_has_a_gradient(nets):
    elu = layer("ELU", "y", "y0", fields="elu_param { alpha: -2 }")
    x = torch.full((1, 1), -9.0, requires_grad=True)
    model = nets.load(single("Bias", "", [1, 1]) + elu)
    model(x).backward()
    torch.testing.assert_close(x.grad, model(x) - 2, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("fields", "training", "testing"),
    [
        ("", {0, 2}, {1}),
        ("dropout_param { scale_train: false }", {0, 1}, {0.5}),
        ("dropout_param { sample_weights_test: true }", {0, 2}, {0, 2}),
        ("dropout_param { engine: CUDNN random_seed: 7 }", {0, 2}, {1}),
        ("phase: TRAIN", {0, 2}, {0, 2}),
    ],
)
def test_dropout_in_each_mode(nets, fields, training, testing):
    torch.manual_seed(0)
    model = nets.load(single("Dropout", fields, ONES.shape))
    assert set(model.train()(ONES).flatten().tolist()) == training
    assert set(model.eval()(ONES).flatten().tolist()) == testing


@pytest.mark.parametrize("phase", ["test", "train"])
def test_spatial_dropout_goes_by_its_own_phase(nets, phase):
    torch.manual_seed(0)
    text = spatial_dropout("{'phase': 'TEST', 'p': '0.5'}")
    assert torch.equal(nets.load(text, phase=phase)(ONES), 2 * ONES)
    nets.assert_parity(text, phase=phase)
    text = spatial_dropout("{'phase': 'TRAIN', 'p': 0.5}")
    means = nets.load(text, phase=phase)(ONES).mean((2, 3))
    assert set(means.flatten().tolist()) == {0, 2}


@pytest.mark.parametrize(
    "param_str", ["", "[]", "{'p': 0.1}", "dict(phase='TEST', p=0.1)", "(" * 5000]
)
def test_param_str_is_only_data(nets, param_str):
    assert "needs a param_str such as" in nets.refusal(spatial_dropout(param_str))


@pytest.mark.parametrize(
    ("type", "fields", "bottoms", "cause"),
    [
        ("Clip", "clip_param { min: 0 }", [[2]], "both min and max"),
        ("Exp", "exp_param { base: 0 }", [[2]], "a base above 0"),
        ("Log", "log_param { base: 1 }", [[2]], "a base of 1"),
        ("PReLU", "", [[2]], "names axis 1"),
        ("Bias", "bias_param { num_axes: 2 }", [[2, 3]], "spans 2 axes"),
        ("Scale", "", [[2, 3], [2]], "cannot join"),
        ("Axpy", "", [[1, 2, 3, 1], [1, 2, 3, 4], [1, 2, 3, 4]], "cannot join"),
        ("SpatialProduct", "", [[1, 2, 3, 4]] * 2, "cannot join"),
    ],
)
def test_refusals(nets, type, fields, bottoms, cause):
    assert cause in nets.refusal(single(type, fields, *bottoms))


@pytest.mark.parametrize("operation", ["SUM", "MAX"])
def test_eltwise_in_place_is_refused_where_caffe_loses_a_term(nets, operation):
    fields = f"eltwise_param {{ operation: {operation} }}"
    join = layer("Eltwise", "join", "a", "b", top="a", fields=fields)
    assert "loses that term" in nets.refusal(declare("a", 2) + declare("b", 2) + join)
