"""Each expected value is worked out here by hand, or in plain Python."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

import caffe2torch
from caffe2torch import losses
from support import DEMO, import_file

LOGITS = tensor([[[[2.0, -1.0, 0.5], [0.0, 3.0, -2.0]]]])
SOFT_EDGES = tensor([[[[1.0, 0.0, 0.3], [0.0, 0.5, 0.0]]]])


def softplus(x):
    return math.log(1 + math.exp(x))


# One edge, three background pixels, and two that are ignored.
EDGE_COST = 3 / 4 * softplus(-2) + 1.1 / 4 * (softplus(-1) + softplus(0) + softplus(-2))


def test_iou_is_taken_for_each_image():
    pred, target = tensor([[0.5, 0.5], [1.0, 0.2]]), tensor([[1.0, 0.0], [1.0, 1.0]])
    expected = ((1 - 0.5 / 1.5) + (1 - 1.2 / 2)) / 2
    for mask in (target, target.bool(), target.byte(), target.byte() * 255):
        assert losses.iou_loss(pred, mask).item() == pytest.approx(expected)


def test_iou_of_nothing_with_nothing_is_zero_with_finite_gradients():
    pred = torch.zeros(2, 1, 3, 4, requires_grad=True)
    loss = losses.iou_loss(pred, torch.zeros(2, 1, 3, 4))
    loss.backward()
    assert loss.item() == 0
    assert pred.grad.isfinite().all()


def test_edge_loss_thresholds_and_balances():
    for target in (SOFT_EDGES.clone(), (SOFT_EDGES * 255).byte()):
        before = target.clone()
        assert losses.edge_loss(LOGITS, target).item() == pytest.approx(EDGE_COST)
        assert torch.equal(target, before)
    mean = losses.edge_loss(LOGITS, SOFT_EDGES, reduction="mean")
    assert mean.item() == pytest.approx(EDGE_COST / 6)
    assert losses.edge_loss(LOGITS, torch.full_like(LOGITS, 0.4)).item() == 0


@pytest.mark.parametrize("soft", [False, True])
def test_egnet_loss_sums_side_outputs(soft):
    pairs = zip(LOGITS.flatten().tolist(), SOFT_EDGES.flatten().tolist(), strict=True)
    saliency = sum(softplus(x) - x * (t if soft else t > 0) for x, t in pairs)
    logits, target = LOGITS.repeat(2, 1, 1, 1), SOFT_EDGES.repeat(2, 1, 1, 1)
    loss = losses.egnet_loss([logits], [logits] * 3, target, target, soft_mask=soft)
    assert loss.item() == pytest.approx(2 * (EDGE_COST + 3 * saliency) / (10 * 2))


def test_pspnet_loss_takes_both_forms_of_label():
    main = tensor([[[[1.0, 0.0, 5.0]], [[0.0, 2.0, 1.0]]]])
    labels = tensor([[[0, 1, 255]]])
    expected = (softplus(-1) + softplus(-2)) / 2 + 0.4 * (softplus(1) + softplus(2)) / 2
    for target in (labels, labels[:, None].float()):
        assert losses.pspnet_loss(main, -main, target).item() == pytest.approx(expected)
    assert losses.pspnet_loss(main, main, torch.full_like(labels, 255)).item() == 0


def test_edges_are_where_numpys_gradient_is_not_zero():
    mask = np.random.RandomState(0).uniform(0.3, 1, (2, 1, 6, 7))
    expected = np.hypot(*np.gradient((mask > 0.5) * 1.0, axis=(2, 3))) != 0
    assert np.array_equal(losses.edges_from_mask(tensor(mask)), expected)


@pytest.mark.parametrize(
    "loss",
    [
        losses.iou_loss,
        losses.edge_loss,
        lambda x, target: losses.egnet_loss([], [x], target, target),
        lambda x, target: losses.pspnet_loss(x, x, target),
    ],
)
def test_a_mismatch_names_both_shapes(loss):
    with pytest.raises(ValueError, match=r"\(1, 1, 2, 3\).*\(1, 1, 3, 2\)"):
        loss(LOGITS, SOFT_EDGES.mT)


def test_the_emitted_file_has_the_same_losses(tmp_path):
    emitted = import_file(caffe2torch.convert(*DEMO, tmp_path) / "losses.py")
    assert set(losses.__all__) <= set(vars(emitted))
    assert emitted.edge_loss(LOGITS, SOFT_EDGES).item() == pytest.approx(EDGE_COST)


@pytest.mark.parametrize(
    "target", [SOFT_EDGES * 255, (SOFT_EDGES * 255).long(), -LOGITS]
)
def test_a_target_outside_0_to_1_is_refused(target):
    for loss in (
        losses.iou_loss,
        losses.edge_loss,
        lambda x, mask: losses.egnet_loss([], [x], mask, mask, soft_mask=True),
    ):
        with pytest.raises(ValueError, match="must be in 0..1"):
            loss(LOGITS.sigmoid(), target)
