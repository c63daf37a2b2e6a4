"""CRF-RNN's layer: the model against the reference, and its first weights."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import caffe2torch
from caffe2torch.runtime.forks.crfrnn import MeanField, number_rows
from support.parity import assert_agree, one_layer

TYPE = "MultiStageMeanfield"
SHAPES = {"unary": (1, 2, 3, 4), "start": (1, 2, 3, 4), "image": (1, 3, 3, 4)}
thetas = st.sampled_from([0.7, 3, 10, 160])


def fields(text):
    return f"multi_stage_meanfield_param {{ {text} }}"


@pytest.fixture
def nets(nets):
    (nets.folder / "spatial.par").write_text("3 4 3 3")
    (nets.folder / "bilateral.par").write_text("5 6 5 5")
    return nets


@settings(max_examples=20)
@given(
    st.tuples(
        st.integers(1, 2), st.integers(2, 4), st.integers(1, 9), st.integers(1, 9)
    ),
    st.tuples(thetas, thetas, thetas),
    st.sampled_from([2, 128]),
    st.integers(0, 999).map(np.random.RandomState),
)
def test_mean_field(nets, shape, thetas, contrast, random):
    inputs = {name: random.normal(0, 2, shape) for name in ("unary", "start")}
    inputs["image"] = random.randint(-contrast, contrast, (shape[0], 3, *shape[2:]))
    text = "num_iterations: 2 theta_alpha: {} theta_beta: {} theta_gamma: {}"
    assert_agree(nets, TYPE, inputs, fields(text.format(*thetas)))


def test_rows_too_wide_for_one_integer_are_told_apart():
    rows = torch.tensor(np.random.RandomState(0).randint(-1, 2, (300, 6)) * 2**20)
    assert torch.equal(number_rows(rows)[0], rows.unique(dim=0, return_inverse=True)[1])


def test_gradients_reach_the_scores():
    random, field = np.random.RandomState(0), MeanField(2, 2, 3, 50, 2).double()
    unary, start, image = (torch.tensor(random.rand(*s)) for s in SHAPES.values())
    scores = unary.requires_grad_(), start.requires_grad_()
    assert torch.autograd.gradcheck(
        lambda u, q: field(u, q, 100 * image), scores, fast_mode=True
    )


def test_missing_weights_start_as_in_caffe(nets):
    prototxt = nets.prototxt(one_layer(TYPE, SHAPES, fields("num_iterations: 2")))
    field = caffe2torch.load(prototxt, init_missing=True).it
    assert field.spatial.tolist() == [[3, 0], [0, 4]]
    assert field.bilateral.tolist() == [[5, 0], [0, 6]]
    assert field.compatibility.tolist() == [[-1, 0], [0, -1]]
    (nets.folder / "spatial.par").unlink()
    assert "2 numbers, one a class" in nets.refusal(prototxt.read_text())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("num_iterations: 3 spatial_weight: 1", "ContinuousCRF-CNN"),
        ("", "2 or more"),
        ("num_iterations: 3 theta_beta: 0", "above 0"),
    ],
)
def test_refusals(nets, text, cause):
    assert cause in nets.refusal(one_layer(TYPE, SHAPES, fields(text)))
