"""Normalisation layers, and what each batch norm does under `train()`."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import caffe2torch
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.options import Options
from support.nets import declare, layer, write_caffemodel
from support.parity import assert_follows_reference, single
from support.strategies import FLAGS, block, shapes

DATA = declare("data", 2, 3, 4, 5)
X = torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0))
SCALE = layer(
    "Scale", "scale", "norm", top="norm", fields="scale_param { bias_term: 1 }"
)
EPS = st.sampled_from([1e-3, 0.5])
MODES = st.sampled_from(["LEARN", "INFERENCE"])
KINDS = st.sampled_from(['"L1"', '"L2"'])
# Each norm's type, its fields, and the most tops that it has.
NORMS = {
    "stock": (
        "BatchNorm",
        block(
            "batch_norm_param",
            use_global_stats=FLAGS,
            update_global_stats=FLAGS,
            eps=EPS,
        ),
        1,
    ),
    "nvcaffe": (
        "BatchNorm",
        block("batch_norm_param", {"scale_bias": FLAGS}, use_global_stats=FLAGS),
        1,
    ),
    "segnet": ("BN", block("bn_param", {"bn_mode": MODES}), 3),
    "salens": ("BNplus", block("bnplus_param", bnplus_mode=MODES), 3),
    "parsenet": ("BN", block("bn_param", {"var_eps": EPS}, across_spatial=FLAGS), 1),
    "mvn": (
        "MVN",
        block("mvn_param", normalize_variance=FLAGS, across_channels=FLAGS, eps=EPS),
        1,
    ),
    "ssd": (
        "Normalize",
        block("norm_param", across_spatial=FLAGS, channel_shared=FLAGS, eps=EPS),
        1,
    ),
    "normface": ("Normalize", block("normalize_param", normalize_type=KINDS), 2),
}


@pytest.mark.parametrize("fork", NORMS)
@settings(max_examples=12)
@given(data=st.data(), shape=shapes(), phase=st.sampled_from(["test", "train"]))
def test_random_fields(nets, fork, data, shape, phase):
    type, fields, most = NORMS[fork]
    fields, tops = data.draw(fields), data.draw(st.integers(1, most))
    assert_follows_reference(
        nets,
        type,
        fields,
        shape,
        tops=tops,
        phase=phase,
        refusals="tops, but names|needs blob|axes, but",
    )


@pytest.mark.parametrize("phase", ["test", "train"])
@pytest.mark.parametrize(
    ("type", "fields", "learning"),
    [
        ("BN", "bn_param { frozen: true }", 0),
        ("BatchNorm", "batch_norm_param { use_global_stats: true }", 2),
    ],
)
def test_frozen_statistics_stay_frozen(nets, phase, type, fields, learning):
    text = DATA + layer(type, "norm", "data", fields=fields) + SCALE * bool(learning)
    model = nets.load(text, phase=phase)
    state, expected = copy.deepcopy(model.state_dict()), model.eval()(X)
    assert torch.equal(model.train()(X), expected)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert sum(p.requires_grad for p in model.parameters()) == learning


def test_pspnets_running_variance_is_biased(nets):
    text = DATA + layer("BN", "norm", "data")
    norm = nets.load(text, phase="train", dialect="pspnet").norm
    expected = 0.9 * norm.running_var + 0.1 * X.var((0, 2, 3), correction=0)
    norm(X)
    torch.testing.assert_close(norm.running_var, expected)


def test_stock_running_statistics_are_sums_over_a_count(nets):
    norm = nets.load(DATA + layer("BatchNorm", "norm", "data"), phase="train").norm
    count = 0.999 * norm.num_batches_tracked
    expected = (count * norm.running_var + X.var((0, 2, 3))) / (count + 1)
    norm(X)
    torch.testing.assert_close(norm.running_var, expected)


def test_update_global_stats_moves_only_the_variance(nets):
    fields = "batch_norm_param { use_global_stats: true update_global_stats: true }"
    model = nets.load(single("BatchNorm", fields, X.shape), phase="train")
    mean, count = model.it.running_mean.clone(), 0.999 * model.it.num_batches_tracked
    spread = (X - mean[:, None, None]).square().sum((0, 2, 3)) / (X[:, 0].numel() - 1)
    expected = (count * model.it.running_var + spread) / (count + 1)
    model(X)
    torch.testing.assert_close(model.it.running_var, expected)
    torch.testing.assert_close(model.it.running_mean, mean)


def test_nvcaffe_copies_two_batches_before_it_averages(nets):
    fields = "batch_norm_param { scale_bias: true moving_average_fraction: 0.9 }"
    model = nets.load(single("BatchNorm", fields, X.shape), phase="train")
    for factor, expected in [(1, 1), (2, 4), (3, 0.9 * 4 + 0.1 * 9)]:
        model(factor * X)
        variance = expected * X.var((0, 2, 3), correction=0)
        torch.testing.assert_close(model.it.running_var, variance)


def test_five_blobs_of_one_channel_do_not_show_their_order(nets, tmp_path):
    weights = write_caffemodel(tmp_path / "five.caffemodel", [("it", [[1.0]] * 5)])
    with pytest.raises(caffe2torch.ConversionError, match="scale_bias: true"):
        caffe2torch.load(nets.prototxt(single("BatchNorm", "", [2, 1])), weights)


def test_the_scale_of_normalize_has_its_true_gradient(nets):
    fields = "norm_param { across_spatial: false channel_shared: false }"
    model = nets.load(single("Normalize", fields, X.shape))
    y = model(X.clone().requires_grad_())
    assert torch.equal(y, model(X))
    y.sum().backward()
    expected = torch.nn.functional.normalize(X).sum((0, 2, 3))
    torch.testing.assert_close(model.it.weight.grad, expected)


def test_normalize_takes_picanets_defaults_beside_its_layers(nets):
    lstm = layer("ReNetLSTM", "lstm", "y0")
    text = single("Normalize", "norm_param {}", X.shape) + lstm
    model = nets.load(text, outputs=["y0"])
    unit = X / (X.square().sum(1, keepdim=True) + 1e-6).sqrt()
    torch.testing.assert_close(model(X), unit * model.it.weight.view(3, 1, 1))


@pytest.mark.parametrize(
    ("type", "fields", "phase", "cause"),
    [
        ("BN", "bn_param { moving_average: true }", "test", "never saves"),
        ("Normalize", "normalize_param { fix_gradient: true }", "train", "derivative"),
        ("Normalize", 'normalize_param { normalize_type: "L3" }', "test", "L1 or L2"),
    ],
)
def test_refusals(nets, type, fields, phase, cause):
    assert cause in nets.refusal(single(type, fields, X.shape), phase=phase)


def test_one_value_a_channel_gives_exactly_the_bias(nets):
    text = single("BN", "bn_param { momentum: 0.5 }", [1, 3, 1, 1])
    norm, x = nets.load(text, phase="train").it, torch.full((1, 3, 1, 1), 123.4)
    expected = (norm.running_mean + 123.4) / 2
    assert torch.equal(norm(x).flatten(), norm.bias)
    torch.testing.assert_close(norm.running_mean, expected)


def test_an_eps_of_zero_trains(nets):
    text = single("BatchNorm", "batch_norm_param { eps: 0 }", X.shape)
    nets.assert_parity(text, phase="train")


@pytest.mark.parametrize(
    ("fields", "neighbour", "rate"),
    [
        ("", "ReLU", 1),
        ("fix_scale: true", "ReLU", 0),
        ("", "BN", 0),
        ("fix_scale: false", "BN", 1),
    ],
)
def test_fix_scale_defaults_as_in_the_nets_fork(nets, fields, neighbour, rate):
    text = single("Normalize", f"norm_param {{ {fields} }}", X.shape)
    prototxt = nets.prototxt(text + layer(neighbour, "next", "y0"))
    done = prepare(prototxt, None, Options(outputs=["y0"], init_missing=True))
    assert done.tree.weights["it.weight"].lr_mult == rate
