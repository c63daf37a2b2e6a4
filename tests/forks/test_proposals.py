import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from caffe2torch.runtime.forks.faster_rcnn import Proposal
from support.detectors import agreed, block, lone_layer

TOPS = ["rois", "best"]


def python(text, module="rpn.proposal_layer"):
    texts = {"module": module, "layer": "ProposalLayer", "param_str": text}
    return block("python_param", **{k: json.dumps(v) for k, v in texts.items()})


def rpn_inputs(anchors, info, seed=0, size=(5, 7)):
    random = np.random.RandomState(seed)
    return {
        "scores": random.rand(1, 2 * anchors, *size),
        "deltas": random.normal(0, 0.4, (1, 4 * anchors, *size)),
        "im_info": [info],
    }


@given(
    seed=st.integers(0, 99),
    ratios=st.lists(st.sampled_from([0.333, 0.5, 0.7, 1, 1.5]), min_size=1, max_size=3),
    scales=st.lists(st.sampled_from([1, 2.5, 4]), min_size=1, max_size=2),
    fields=st.fixed_dictionaries(
        {},
        optional={
            "base_size": st.sampled_from([9, 38]),
            "feat_stride": st.just(8),
            "min_size": st.sampled_from([0, 10]),
            "nms_thresh": st.just(0.4),
            "pre_nms_topn": st.just(40),
            "post_nms_topn": st.just(9),
        },
    ),
)
def test_pvanet_matches_the_reference(nets, seed, ratios, scales, fields):
    inputs = rpn_inputs(len(ratios) * len(scales), [80, 112, 0.6, 1.5], seed)
    text = block("proposal_param", ratio=ratios, scale=scales, **fields)
    agreed(nets, "Proposal", text, inputs, TOPS)


@pytest.mark.parametrize(
    "text",
    [
        "'feat_stride': 8 \n'scales': !!python/tuple [1, 2.5]",
        '{"feat_stride": 8, "scales": [1, 2.5,], "ratios": [0.5, 1, 2]}',
        "scales:\n  - 1\n  - 2.5  # the largest\nfeat_stride: 8\n",
    ],
)
@pytest.mark.parametrize("module", ["lib.rpn.proposal_layer", "proposal_layer"])
def test_spellings_of_the_python_layer(nets, text, module):
    inputs = rpn_inputs(6, [40, 56, 0.8])
    plain = agreed(nets, "Python", python("feat_stride: 8\nscales: [1, 2.5]"), inputs)
    rois, best = agreed(nets, "Python", python(text, module), inputs, TOPS)
    assert np.array_equal(rois, plain) and best.shape == (len(rois), 1)


@pytest.mark.parametrize(("phase", "count"), [("test", 300), ("train", 2000)])
def test_the_phase_sets_the_limit(nets, phase, count):
    inputs = rpn_inputs(1, [4600, 4600, 1], size=(46, 46))
    fields = python("{feat_stride: 100, scales: [4], ratios: [1]}")
    assert len(agreed(nets, "Python", fields, inputs, phase=phase)) == count


def test_no_box_may_be_large_enough(nets):
    inputs = rpn_inputs(9, [10, 10, 1])
    assert agreed(nets, "Python", python("feat_stride: 16"), inputs).shape == (0, 5)


def test_a_batch_is_refused_when_it_runs():
    with pytest.raises(ValueError, match="one image at a time, not 2"):
        Proposal(((16, 16),), (8,), 16)(*torch.zeros(3, 2, 4, 1, 1))


@pytest.mark.parametrize(
    ("type", "fields", "cause"),
    [
        ("Python", python(""), "one number for 'feat_stride'"),
        ("Python", python("feat_stride: [8, 16]"), "one number for 'feat_stride'"),
        (
            "Python",
            python("feat_stride: 2 ** 4"),
            "cannot be read: 'feat_stride' is '2 ** 4'",
        ),
        ("Python", python("a: &a [1]\nscales: *a"), "it has an alias"),
        ("Python", python("feat_stride: !!python/name:math.pi"), "cannot be read"),
        ("Python", python("feat_stride: 16\nratios: [0]"), "cannot be read"),
        ("Python", python("feat_stride: 16\nshifts: 2"), "sets 'shifts'"),
        ("Python", python("feat_stride: 16"), "'scores' must be 1x18x5x7, not 1x2x5x7"),
        ("Proposal", "", "at least one ratio and one scale"),
        ("Proposal", "proposal_param { ratio: 1e-320 scale: 1 }", "above 0"),
        ("Proposal", "proposal_param { ratio: 1 scale: 1 }", "reads 4 numbers"),
    ],
)
def test_refusals(nets, type, fields, cause):
    shapes = {"scores": (1, 2, 5, 7), "deltas": (1, 4, 5, 7), "im_info": (1, 3)}
    assert cause in nets.refusal(lone_layer(type, fields, shapes))
