"""`--phase train`: the network, its criterion, and what can be added to them."""

import pytest
import torch
from torch.nn import functional as F

import caffe2torch
from caffe2torch.commands.verify.parity import check_parity
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.options import Options
from caffe2torch.runtime.mask_losses import MaskEdgeLoss, MaskIoULoss
from support import DEMO, assert_ruff_clean, import_file
from support.nets import conv, declare, layer

DATA = declare("data", 2, 3, 9, 9)
LABELLED = DATA + declare("label", 2, 1, 9, 9)
X = torch.randn(2, 3, 9, 9, generator=torch.Generator().manual_seed(0))
LABEL = (X[:, :1] > 0).float()


def opened(folder):
    model = import_file(folder / "model.py").load()
    return model, import_file(folder / "losses.py").Criterion()


def loss(name, logits, label="label", fields=""):
    return layer("SoftmaxWithLoss", name, logits, label, fields=fields)


def test_the_criterion_takes_the_losses_and_the_labels_branch(nets):
    shrink = "interp_param { shrink_factor: 2 }"
    text = (
        LABELLED
        + conv("fine", "data", 2)
        + conv("coarse", "fine", 2, extra="stride: 2")
        + layer("Interp", "small", "label", fields=shrink)
        + loss("main", "fine", fields="loss_param { normalize: false }")
        + loss("side", "coarse", "small", "loss_weight: 0.4")
        + layer("Accuracy", "right", "fine", "label")
    )
    folder = nets.convert(text, phase="train")
    assert_ruff_clean(folder)
    model, criterion = opened(folder)
    assert model.input_names == ("data",)
    assert criterion.input_names == ("fine", "coarse", "label")
    out = model(X)
    terms = criterion(**out, label=LABEL)
    main = F.cross_entropy(out["fine"], LABEL[:, 0].long(), reduction="sum") / 2
    side = F.cross_entropy(out["coarse"], LABEL[:, 0, ::2, ::2].long())
    right = (out["fine"].argmax(1) == LABEL[:, 0]).float().mean()
    expected = {"main": main, "side": side, "right": right, "total": main + 0.4 * side}
    torch.testing.assert_close(terms, expected)


def test_named_outputs_keep_the_loss_in_the_model(nets):
    text = LABELLED + conv("scores", "data", 2) + loss("loss", "scores")
    model = nets.load(text, phase="train", outputs=["loss"])
    assert model(X, LABEL).shape == ()


def test_a_weighted_blob_counts_before_it_is_changed_in_place(nets):
    text = (
        LABELLED
        + conv("scores", "data", 2, fields="loss_weight: 0.5")
        + layer("ReLU", "relu", "scores", top="scores")
        + loss("total", "scores")
    )
    model, criterion = opened(nets.convert(text, phase="train"))
    out = model(X)
    terms = criterion(**out, label=LABEL)
    raw = model.scores(X)
    expected = 0.5 * raw.sum() + F.cross_entropy(raw.relu(), LABEL[:, 0].long())
    torch.testing.assert_close(terms["total"], expected)
    assert len(terms) == 3


@pytest.mark.parametrize("kind", ["TanH", "Split"])
@pytest.mark.parametrize("forced", [False, True])
def test_propagate_down_stops_only_its_own_path(nets, kind, forced):
    text = (
        "force_backward: true\n" * forced
        + DATA
        + conv("cut", "data", 2)
        + conv("kept", "data", 2)
        + layer(kind, "stop", "cut", fields="propagate_down: false")
        + layer("Eltwise", "sum", "stop", "kept")
    )
    model = nets.load(text, phase="train", outputs=["sum"], flat=True)
    model(X).sum().backward()
    assert model.kept.weight.grad is not None
    assert (model.cut.weight.grad is not None) == forced


@pytest.mark.parametrize("field", ["propagate_down: false", "loss_weight: [1, 2]"])
def test_miscounted_flags_are_refused(nets, field):
    text = LABELLED + conv("scores", "data", 2) + loss("loss", "scores", fields=field)
    assert "Give one for each" in nets.refusal(text, phase="train")


@pytest.mark.parametrize(
    ("channels", "end"), [(2, "Softmax"), (1, "Sigmoid"), (2, None), (1, None)]
)
def test_a_deploy_net_is_scored_on_its_logits(nets, channels, end):
    text = DATA + conv("scores", "data", channels)
    text += layer(end, "prob", "scores", top="scores") if end else ""
    told = None if end else "map"
    model, criterion = opened(nets.convert(text, phase="train", taken_as=told))
    logits = model(X)
    assert torch.equal(logits, model.scores(X))
    if channels == 1:
        expected = F.binary_cross_entropy_with_logits(logits, LABEL)
    else:
        expected = F.cross_entropy(logits, LABEL[:, 0].long())
    torch.testing.assert_close(criterion(logits, LABEL)["total"], expected)


def test_fused_or_upsampled_probabilities_are_not_taken_for_logits(nets):
    fixed = "param { lr_mult: 0 } " * 2
    fixed += "convolution_param { num_output: 1 kernel_size: 1 }"
    text = DATA + conv("a", "data", 1) + conv("b", "data", 1)
    text += layer("Sigmoid", "pa", "a") + layer("Sigmoid", "pb", "b")
    text += layer("Eltwise", "mean", "pa", "pb") + layer(
        "Deconvolution", "up", "mean", fields=fixed
    )
    _, criterion = opened(nets.convert(text, phase="train"))
    assert criterion.input_names == ("a", "b", "label")


def test_a_regression_beside_probabilities_gets_no_loss(nets):
    text = DATA + conv("box", "data", 4) + conv("scores", "data", 2)
    folder = nets.convert(text + layer("Softmax", "prob", "scores"), phase="train")
    model, criterion = opened(folder)
    assert set(model.output_names) == {"box", "scores"}
    assert criterion.input_names == ("scores", "label")


def test_the_auxiliary_head_trains_the_layers_before_it(tmp_path):
    options = {"phase": "train", "aux_from": "conv3_3"}
    model, criterion = opened(caffe2torch.convert(*DEMO, tmp_path, **options))
    assert_ruff_clean(tmp_path)
    x = X.new_ones(1, 3, 99, 101).cumsum(3)
    out = model(x)
    assert out["aux_interp"].shape == out["conv6_interp"].shape
    terms = criterion(**out, label=torch.ones(1, 1, 97, 97))
    torch.testing.assert_close(terms["total"], terms["loss"] + 0.4 * terms["aux_loss"])
    terms["aux_loss"].backward()
    assert model.conv1[0].conv.weight.grad.any()
    assert not any(
        p.grad is not None and p.grad.any() for p in model.conv4.parameters()
    )
    assert check_parity(prepare(*DEMO, Options(**options))).first_difference is None
    assert list(model.eval()(x)) == ["conv6_interp"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aux_from": "conv33"}, "Did you mean 'conv3_3'"),
        ({"aux_from": "prob"}, "do not depend on 'prob'"),
        ({"aux_from": "conv3_3", "outputs": ["prob"]}, "without --output"),
        ({"losses": {"iuo": 1}}, "Did you mean 'iou'"),
    ],
)
def test_additions_that_cannot_be_made(options, message):
    with pytest.raises(caffe2torch.ConversionError, match=message):
        caffe2torch.load(*DEMO, phase="train", **options)


def test_trainable_norm_unfreezes_even_with_one_value_a_channel():
    x = X.new_ones(1, 3, 97, 97).cumsum(3)
    for trainable in (False, True):
        model = caffe2torch.load(*DEMO, phase="train", trainable_norm=trainable)
        norm = model.conv1[0].norm
        before = norm.running_mean.clone()
        model(x).sum().backward()
        assert (norm.weight.grad is not None) == trainable
        assert torch.equal(norm.running_mean, before) != trainable


def test_trainable_norm_frees_batch_norm_and_its_scale(nets):
    frozen = "param { lr_mult: 0 } param { lr_mult: 0 } scale_param { bias_term: true }"
    stored = "batch_norm_param { use_global_stats: true }"
    text = DATA + layer("BatchNorm", "norm", "data", fields=stored)
    text += layer("Scale", "scale", "norm", fields=frozen)
    options = Options(phase="train", trainable_norm=True, init_missing=True)
    tree = prepare(nets.prototxt(text), None, options).tree
    assert tree.graph.nodes[0].is_module("SummingBatchNorm")
    assert tree.weights["norm.weight"].lr_mult == tree.weights["norm.bias"].lr_mult == 1


@pytest.mark.parametrize("kind", [MaskIoULoss, MaskEdgeLoss])
@pytest.mark.parametrize("classes", [1, 2, 3])
def test_mask_losses_vanish_only_for_the_mask_itself(kind, classes):
    mask = torch.zeros(1, 1, 8, 8)
    mask[..., 2:6, 2:5] = 1
    hot = F.one_hot(mask[:, 0].long(), max(classes, 2)).permute(0, 3, 1, 2)
    right = 40.0 * hot[:, -classes:] - 20
    mask[..., 0, :] = 255
    right[..., 0, :] *= -1
    score = kind(softmax=classes > 1, ignore_index=255)
    assert score(right, mask) < 1e-3
    wrong = (right.roll(2, 3) / 10).requires_grad_()
    assert score(wrong, mask) > 0.1
    (gradient,) = torch.autograd.grad(score(wrong, mask), wrong)
    assert gradient.isfinite().all() and gradient.any()


def test_an_auxiliary_head_goes_beside_an_unscored_output(nets):
    text = declare("data", 2, 3, 6, 6) + declare("label", 2, 1, 6, 6)
    text += conv("a", "data", 4) + conv("y", "a", 2) + conv("side", "a", 1)
    text += layer("Sigmoid", "shown", "side")
    text += layer("SoftmaxWithLoss", "loss", "y", "label")
    model, x = nets.load(text, aux_from="a"), torch.rand(2, 3, 6, 6)
    assert set(model(x)) == {"y", "shown", "aux_interp"}
    assert set(model.eval()(x)) == {"y", "shown"}
