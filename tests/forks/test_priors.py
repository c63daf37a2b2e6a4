from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from caffe2torch.runtime.forks.ssd import PriorBox
from support.detectors import agreed, block, lone_layer

prior_box = partial(block, "prior_box_param")
SHAPES = {"x": (2, 1, 3, 4), "image": (2, 3, 30, 50)}
ZEROS = {name: np.zeros(shape) for name, shape in SHAPES.items()}
sides = st.integers(1, 6)
grids = st.builds(
    lambda fields, step, image: fields | step | image,
    st.fixed_dictionaries(
        {},
        optional={
            "clip": st.booleans(),
            "offset": st.sampled_from([0, 0.25]),
            "variance": st.sampled_from([0.3, [0.1, 0.2, 0.3, 0.4]]),
        },
    ),
    st.sampled_from([{}, {"step": 7.5}, {"step_h": 4, "step_w": 9}]),
    st.sampled_from([{}, {"img_size": 33}, {"img_h": 20, "img_w": 70}]),
)


@given(
    grid=grids,
    size=st.tuples(sides, sides),
    small=st.lists(st.sampled_from([4, 10.9, 21]), min_size=1, max_size=2),
    ratios=st.lists(st.sampled_from([1, 2, 0.5, 3, 0.333333, 1.6]), max_size=4),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    dialect=st.sampled_from(["bvlc", "faceboxes"]),
)
def test_priors_match_the_reference(nets, grid, size, small, ratios, flags, dialect):
    fields = prior_box(
        min_size=small,
        max_size=[2.1 * side for side in small if flags[0]],
        aspect_ratio=ratios,
        flip=flags[1],
        reduce_boxes=flags[2],
        **grid,
    )
    inputs = {**ZEROS, "x": np.zeros((2, 1, *size))}
    agreed(nets, "PriorBox", fields, inputs, dialect=dialect)


@given(grid=grids)
def test_clustered_priors_match_the_reference(nets, grid):
    fields = prior_box(width=[9.4, 25.1], height=[15.3, 3.9], **grid)
    assert agreed(nets, "PriorBoxClustered", fields, ZEROS).shape == (1, 2, 96)


def test_reduce_boxes_halves_only_the_first_square(nets):
    fields = prior_box(min_size=5, max_size=20, aspect_ratio=4, reduce_boxes=True)
    boxes = agreed(nets, "PriorBox", fields, ZEROS)[0, 0, :16].reshape(4, 4)
    assert (boxes[:, 2] - boxes[:, 0]) * 50 == pytest.approx([2.5, 10, 10, 2.5])


def test_dense_priors_take_max_sizes_and_any_order(nets):
    fields = prior_box(min_size=[64, 20, 32], max_size=[70, 30, 40])
    priors = agreed(nets, "PriorBox", fields, ZEROS, dialect="faceboxes")
    assert priors.shape == (1, 2, 3 * 4 * 24 * 4)


def test_priors_follow_each_call_and_are_the_callers_own():
    priors = PriorBox((8,), ratios=(2,))
    x, image = torch.zeros(1, 1, 2, 3), torch.zeros(1, 3, 20, 30)
    with torch.inference_mode():
        priors(x, image).zero_()
    for args in [(x, image), (x, image.mT), (x.mT, image.mT), (x.mT.half(), image.mT)]:
        found = priors(*args)
        assert found.dtype == args[0].dtype and not found.is_inference()
        assert torch.equal(found, PriorBox((8,), ratios=(2,))(*args))
    assert not priors.state_dict()


def test_a_traced_graph_follows_the_size_too():
    priors, x, other = PriorBox((8,)), torch.zeros(1, 1, 2, 3), torch.zeros(1, 1, 5, 4)
    priors(x, x)
    compiled = torch.compile(priors, fullgraph=True, backend="eager", dynamic=True)
    for one in (x, other):
        assert torch.equal(compiled(one, one), priors(one, one))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"min_size": None}, "needs a min_size"),
        ({"min_size": "inf"}, "min_size to be a number above 0"),
        ({"max_size": 8}, "one larger max_size"),
        ({"max_size": [9, 10]}, "one larger max_size"),
        ({"aspect_ratio": 0}, "aspect_ratio to be a number above 0"),
        ({"variance": [0.1, 0.2]}, "variance 2 times"),
        ({"step": 2, "step_h": 2}, "either step, or step_h and step_w"),
        ({"img_h": 2}, "img_w to be a number above 0"),
        ({"width": 2}, "sets 'width'"),
        ({"min_size": 32}, "makes 16 priors a cell where FaceBoxes leaves room for 1"),
        ({"min_size": [8, 9, 10]}, "makes 3 priors a cell where"),
    ],
)
def test_refusals(nets, fields, cause):
    text = lone_layer("PriorBox", prior_box(**{"min_size": 8, **fields}), SHAPES)
    assert cause in nets.refusal(text, dialect="faceboxes")
