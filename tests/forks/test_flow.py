"""The flow and stereo layers, beyond their recorded cases."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import caffe2torch
from support.nets import declare, layer, write_caffemodel
from support.parity import assert_agree, assert_parity_at, one_layer, single

MAP, FLOW = (2, 3, 6, 7), (2, 2, 6, 7)
CROP = "crop_width: 4 crop_height: 4"


def pair(shape):
    return {"a": shape, "b": shape}


@given(
    kind=st.sampled_from(["Correlation", "Correlation1D"]),
    sizes=st.tuples(st.integers(0, 4), st.sampled_from([1, 3]), st.integers(0, 3)),
    strides=st.tuples(st.integers(1, 2), st.integers(1, 3)),
    direction=st.integers(-1, 1),
)
def test_cost_volumes_at_any_size(nets, kind, sizes, strides, direction):
    fields = (
        "correlation_param {{ pad: {} kernel_size: {} max_displacement: {} "
        "stride_1: {} stride_2: {} single_direction: {} }}"
    ).format(*sizes, *strides, direction)
    text = layer(kind, "y", "a", "b", fields=fields)
    shapes = pair((1, 2, 9, 10)), pair((2, 2, 12, 9))
    assert_parity_at(nets, text, *shapes, refusals="past its padding")


@given(
    kind=st.sampled_from(["NEAREST", "LINEAR", "CUBIC"]),
    size=st.tuples(st.integers(1, 20), st.integers(1, 20)),
    antialias=st.booleans(),
)
def test_resample_at_any_size(nets, kind, size, antialias):
    fields = f"resample_param {{ type: {kind} antialias: {antialias} }}"
    text = layer("Resample", "y", "x", "like", fields=fields)
    shapes = [{"x": x, "like": (1, 1, *size)} for x in ((1, 2, 7, 9), (2, 2, 13, 5))]
    assert_parity_at(nets, text, *shapes, refusals="outside the map")


def test_downsample_leaves_missing_values_out(nets):
    x = np.random.RandomState(0).rand(1, 1, 9, 9)
    x[..., :4, :4] = x[..., 7, 7] = np.nan
    fields = "downsample_param { top_height: 3 top_width: 4 }"
    y = assert_agree(nets, "Downsample", {"x": x}, fields)["y"][0, 0]
    assert np.isnan(y[0, 0]) and np.isfinite(y[2]).all()


def test_a_flow_out_of_the_image_may_give_nan(nets):
    inputs = {"x": np.ones((1, 1, 2, 2)), "flow": np.ones((1, 2, 2, 2))}
    fields = "flow_warp_param { fill_value: NOT_A_NUMBER }"
    y = assert_agree(nets, "FlowWarp", inputs, fields)["y"]
    assert np.isnan(y).tolist() == [[[[False, True], [True, True]]]]


def test_half_precision_does_not_round_positions(nets):
    text = declare("x", 1, 1, 1, 600) + declare("flow", 1, 2, 1, 600)
    text += layer("Grid", "grid", "flow") + layer("Eltwise", "at", "flow", "grid")
    model = nets.load(text + layer("Warp", "y", "x", "at")).bfloat16()
    x = (torch.arange(600) % 2).bfloat16().view(1, 1, 1, -1)
    y = model(x, torch.zeros(1, 2, 1, 600).bfloat16())
    torch.testing.assert_close(y, x, rtol=0, atol=1e-2)


def test_warp_is_asked_about(nets):
    text = single("Warp", "", MAP, FLOW)
    for dialect in (None, "bvlc", "flownet2"):
        message = nets.refusal(text, dialect=dialect)
        assert "--dialect liteflownet" in message and "--dialect pwcnet" in message


def test_a_mean_that_was_still_moving_is_refused(nets, tmp_path):
    fields = "augmentation_param { recompute_mean: 1000 }"
    prototxt = nets.prototxt(one_layer("DataAugmentation", {"x": MAP}, fields))
    blobs = [np.full((1, 1, 1, 1), 40), np.ones((1, 3, 4, 4)), np.ones((1, 3, 1, 1))]
    weights = write_caffemodel(tmp_path / "early.caffemodel", [("it", blobs)])
    with pytest.raises(caffe2torch.ConversionError, match="recompute_mean to 40"):
        caffe2torch.load(prototxt, weights)


@pytest.mark.parametrize(
    ("kind", "fields", "shapes", "cause"),
    [
        ("Correlation", "", [MAP, MAP], "odd kernel_size"),
        ("Resample", "", [MAP], "a height and a width"),
        ("Resample", "resample_param { type: AREA }", [MAP, MAP], "Use LINEAR"),
        ("Downsample", "", [MAP, (1, 1, 9, 9)], "cannot shrink 6x7 to 9x9"),
        ("FlowWarp", "", [MAP, MAP], "to be 2x2x6x7"),
        ("Eltwise", "eltwise_param { operation: PROD }", [MAP], "only a SUM"),
        (
            "DataAugmentation",
            f"augmentation_param {{ {CROP} augment_during_test: true zoom {{}} }}",
            [MAP],
            "at random",
        ),
    ],
)
def test_refusals(nets, kind, fields, shapes, cause):
    assert cause in nets.refusal(single(kind, fields, *shapes))
