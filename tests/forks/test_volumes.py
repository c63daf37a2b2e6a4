"""Pooling and norms on five axes, and R-C3D's spans of time."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.nets import layer
from support.parity import (
    assert_agree,
    assert_follows_reference,
    assert_parity_at,
    net_for,
)

PROPOSAL = """python_param { module: "rpn.proposal_layer" layer: "ProposalLayer"
    param_str: "'feat_stride': 8 \\n'scales': !!python/tuple [1, 2, 5]" }"""
axes = st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(0, 3))


@given(st.sampled_from(["MAX", "AVE"]), st.tuples(axes, axes, axes), st.booleans())
def test_pooling_a_volume(nets, how, windows, mask):
    fields = " ".join(
        f"kernel_size: {kernel} stride: {stride} pad: {pad % kernel}"
        for kernel, stride, pad in windows
    )
    tops = ["y", "mask"] if mask and how == "MAX" else ["y"]
    block = f"pooling_param {{ pool: {how} {fields} }}"
    text = layer("Pooling", "it", "x", top=tops, fields=block)
    assert_parity_at(nets, text, {"x": (2, 2, 4, 5, 6)}, {"x": (1, 2, 7, 4, 5)})


@pytest.mark.parametrize("phase", ["test", "train"])
@pytest.mark.parametrize("frozen", ["true", "false"])
def test_bn_takes_clips(nets, phase, frozen):
    fields = f"bn_param {{ frozen: {frozen} }}"
    clip, options = (2, 3, 2, 3, 4), {"refusals": "needs blob", "phase": phase}
    assert_follows_reference(nets, "BN", fields, clip, dialect="pspnet", **options)


def scored(seed, steps=20):
    random = np.random.RandomState(seed)
    shape = (1, 6, steps, 1, 1)
    return {"scores": random.rand(*shape), "deltas": random.randn(*shape) / 2}


@pytest.mark.parametrize("seed", range(3))
def test_each_configuration_keeps_its_own_proposals(nets, seed):
    found = [
        assert_agree(nets, "Python", scored(seed), PROPOSAL, ("y", "p"), dialect=name)
        for name in ("rc3d", "rc3d-charades", "rc3d-activitynet")
    ]
    assert len(found[0]["y"]) < len(found[1]["y"]) < len(found[2]["y"])


def test_the_configuration_is_asked_for(nets):
    text = net_for("Python", scored(0), PROPOSAL)
    assert "--dialect rc3d-activitynet" in nets.refusal(text)


def test_a_proposal_is_its_anchor_moved(nets):
    scores, deltas = torch.zeros(2, 1, 6, 20, 1, 1)
    scores[0, 4, 10], deltas[0, 2, 10] = 1, 0.25  # 16 frames around 84, 4 later
    model = nets.load(net_for("Python", scored(0), PROPOSAL), dialect="rc3d")
    assert model(scores, deltas)[0].tolist() == [0, 80, 96]


@given(st.integers(0, 99), st.integers(1, 4), st.integers(1, 4), st.integers(5, 8))
def test_span_pooling_follows_the_reference(nets, seed, steps, side, height):
    random = np.random.RandomState(seed)
    first = random.randint(-16, 90, 8)
    ends = first + random.randint(-8, 60, 8)
    inputs = {
        "x": random.randn(2, 3, 10, height, 7),
        "spans": np.column_stack([random.randint(2, size=8), first, ends]),
    }
    fields = f"pooled_l: {steps} pooled_h: {side} pooled_w: 4 temporal_scale: 0.125"
    assert_agree(nets, "ROIPooling", inputs, f"roi_pooling_param {{ {fields} }}")
