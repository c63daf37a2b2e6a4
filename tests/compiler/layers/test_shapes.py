"""Layers that cut, repeat, rearrange or pick values."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.nets import layer
from support.parity import assert_follows_reference, single
from support.strategies import AXES, FLAGS, NUMBERS, block, shapes

COUNTS = st.integers(0, 3)
DIMS = st.lists(st.sampled_from([0, -1, 1, 2]), max_size=3).map(
    lambda dims: "{ " + " ".join(f"dim: {dim}" for dim in dims) + " }"
)
OPERATIONS = st.sampled_from(["SUM", "ASUM", "SUMSQ", "MEAN"])
FIELDS = {
    "ArgMax": block("argmax_param", axis=AXES, top_k=COUNTS, out_max_val=FLAGS),
    "Flatten": block("flatten_param", axis=AXES, end_axis=AXES),
    "Permute": block("permute_param", {"order": st.lists(COUNTS, unique=True)}),
    "Reduction": block(
        "reduction_param", axis=AXES, coeff=NUMBERS, operation=OPERATIONS
    ),
    "Reshape": block("reshape_param", {"shape": DIMS}, axis=AXES, num_axes=AXES),
    "Tile": block("tile_param", {"tiles": COUNTS}, axis=AXES),
}


@pytest.mark.parametrize("type", FIELDS)
@settings(max_examples=20)
@given(data=st.data(), shape=shapes(1, 5))
def test_random_fields(nets, type, data, shape):
    assert_follows_reference(
        nets,
        type,
        data.draw(FIELDS[type]),
        shape,
        refusals="cannot make|axis|top_k|distinct axes|tiles",
    )


@settings(max_examples=20)
@given(st.data(), shapes(), st.integers(1, 3))
def test_slice(nets, data, shape, tops):
    points = st.sets(st.integers(1, 3), min_size=tops - 1, max_size=tops - 1)
    fields = data.draw(block("slice_param", axis=AXES, slice_point=points.map(sorted)))
    assert_follows_reference(
        nets,
        "Slice",
        fields,
        shape,
        tops=tops,
        refusals="equal tops|slice_point|names axis",
    )


@settings(max_examples=8)
@given(shapes(4), st.integers(1, 3), FLAGS)
def test_channel_rearrangements(nets, shape, step, reverse):
    n, c, h, w = shape
    shape = [n, c * step**2, h * step, w * step]
    fields = f"reorg_param {{ stride: {step} reverse: {reverse} }}"
    assert_follows_reference(nets, "Reorg", fields, shape)
    fields = f"shuffle_channel_param {{ group: {step} }}"
    assert_follows_reference(nets, "ShuffleChannel", fields, shape)


@settings(max_examples=10)
@given(st.lists(st.integers(0, 2), min_size=1, max_size=4))
def test_crop_center(nets, margins):
    fields = f"crop_center_param {{ crop_size: {margins} }}"
    assert_follows_reference(nets, "CropCenter", fields, [5, 6, 7, 8][: len(margins)])


def test_filter_may_keep_nothing(nets):
    model = nets.load(single("Filter", "", [3, 2], [3, 1]))
    x = torch.arange(8.0).reshape(4, 2)
    assert torch.equal(model(x, torch.tensor([[0], [0.5], [0], [-1]])), x[1::2])
    assert model(x, torch.zeros(4, 1)).shape == (0, 2)


def test_a_negative_index_does_not_wrap_around(nets):
    model = nets.load(single("BatchReindex", "", [3, 2], [1]))
    with pytest.raises((IndexError, RuntimeError)):
        model(torch.ones(3, 2), torch.tensor([-1.0]))


def test_argmax_keeps_large_indices_in_half_precision(nets):
    model = nets.load(single("ArgMax", "argmax_param { axis: 1 }", [1, 1000]))
    assert model(torch.zeros(1, 1000, dtype=torch.bfloat16)).item() == 999


def test_flattening_the_batch_before_a_linear_layer(nets):
    flatten = single("Flatten", "flatten_param { axis: 0 end_axis: 1 }", [2, 3, 4])
    fields = "inner_product_param { num_output: 5 }"
    nets.assert_parity(flatten + layer("InnerProduct", "fc", "y0", fields=fields))


@pytest.mark.parametrize(
    ("type", "fields", "cause"),
    [
        ("ArgMax", "argmax_param { axis: 1 top_k: 4 }", "top_k from 1 to 3"),
        ("CropCenter", "crop_center_param { crop_size: 1 }", "for each axis"),
        ("CropCenter", "crop_center_param { crop_size: [1, 0, 0, 0] }", "0x3x4x5"),
        ("Flatten", "flatten_param { axis: 3 end_axis: 1 }", "before axis 3"),
        ("Permute", "permute_param { order: [1, 1] }", "distinct axes below 4"),
        ("Reorg", "reorg_param { stride: 2 }", "a multiple of 4"),
        ("Reorg", "", "a stride of 1 or more"),
        ("Reshape", "reshape_param { shape { dim: [7, -1] } }", "cannot make 7x-1"),
        ("Reshape", "reshape_param { shape { dim: [-1, -1] } }", "-1 (once)"),
        ("Reshape", "reshape_param { axis: 3 num_axes: 2 }", "reach outside"),
        ("ShuffleChannel", "shuffle_channel_param { group: 2 }", "into 2 groups"),
        ("Slice", "slice_param { slice_point: 1 }", "needs 0 rising"),
        ("Tile", "", "tiles to 1 or more"),
    ],
)
def test_refusals(nets, type, fields, cause):
    assert cause in nets.refusal(single(type, fields, [2, 3, 4, 5]))


def test_a_layer_that_would_overwrite_its_bottom_is_refused(nets):
    text = single("Permute", "permute_param { order: 1 }", [2, 3])
    assert "a name of its own" in nets.refusal(text.replace("y0", "x0"))
