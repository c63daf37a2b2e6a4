"""The layers for text, faces and cascades, beyond their recorded cases."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from caffe2torch.compiler.pipeline import prepare
from caffe2torch.model.loading import instantiate
from caffe2torch.options import Options
from support.nets import conv, declare, layer
from support.parity import assert_agree, assert_parity_at, single

MAP = (1, 4, 5, 7)
SEEDS = st.integers(0, 999)
OVERLAPS = st.sampled_from(["IOU", "IOMU", "IOFU"])
LSTM = "lstm_param { num_output: 3 }"


def test_lstm_takes_any_length_and_batch(nets):
    text = layer("Lstm", "y", "x", fields=LSTM)
    assert_parity_at(nets, text, {"x": (4, 2, 5)}, {"x": (9, 3, 5)})


def test_lstm_goes_back_in_caffes_gate_order(nets):
    done = prepare(*nets.files(single("Lstm", LSTM, (4, 2, 5))), Options())
    state = {k: v.numpy() for k, v in instantiate(done).state_dict().items()}
    source = done.net.layers[-1]
    saved = {x.name: x for x in done.saved_layers(state, {source})}["it"]
    for written, blob in zip(saved.blobs, done.supply.of(source), strict=True):
        assert np.array_equal(written, blob)


@given(seed=SEEDS, blank=st.integers(-1, 1), merge=st.booleans())
def test_ctc_accuracy(nets, seed, blank, merge):
    random = np.random.RandomState(seed)
    inputs = {"x": random.rand(6, 9, 3), "labels": random.randint(-1, 3, (9, 8))}
    fields = f"ctc_decoder_param {{ blank_index: {blank} ctc_merge_repeated: {merge} }}"
    assert_agree(nets, "CTCGreedyDecoder", inputs, fields, outputs=["y"])


@given(seed=SEEDS, overlap=OVERLAPS)
def test_box_output_with_equal_scores(nets, seed, overlap):
    x = np.random.RandomState(seed).uniform(-1, 1, (2, 6, 9, 16))
    x[:, :2] = np.round(x[:, :2] * 2)
    fields = (
        "box_output_param { field_h: 20 field_w: 24 downsample_rate: 8 "
        f'iou_thr: 0.43 nms_type: "{overlap}" }}'
    )
    assert_agree(nets, "BoxOutput", {"x": x}, fields, ("rois", "scored"))


@given(seed=SEEDS, overlap=OVERLAPS)
def test_box_group_output_of_tiny_boxes(nets, seed, overlap):
    random = np.random.RandomState(seed)
    # Offsets at their bounds would put sides exactly on min_size.
    inputs = {"p": random.rand(4, 2, 8, 9), "d": random.rand(4, 4, 8, 9) - 0.5}
    fields = (
        "box_group_output_param { box_group_param { field_h: [2, 3] field_w: [3, 2] "
        f'stride: 1 }} min_size: 1 iou_thr: 0.2 nms_type: "{overlap}" }}'
    )
    assert_agree(nets, "BoxGroupOutput", inputs, fields, ("rois", "scored"))


def test_training_keeps_normalized_rows_stored(nets):
    fields = "inner_product_param { num_output: 3 normalize: true }"
    model, x = nets.load(single("InnerProduct", fields, (2, 5))), torch.rand(2, 5)
    torch.testing.assert_close(model.eval()(x), model.train()(x))
    torch.testing.assert_close(model.it.weight.norm(dim=1), torch.ones(3))


def test_local_names_the_size_that_it_needs(nets):
    fields = "local_param { num_output: 2 kernel_size: 3 }"
    with pytest.raises(ValueError, match=r"for \(3, 5\) positions, not \(5, 3\)"):
        nets.load(single("Local", fields, MAP))(torch.zeros(1, 4, 7, 5))


def test_person_search_normalizes_whole_samples(nets):
    text = "mem_param {}\n" + single("Normalize", "", MAP)
    nets.assert_parity(text)
    assert nets.load(text)(torch.rand(MAP)).norm().item() == pytest.approx(1)


def test_torch_pooling_rounds_down(nets):
    fields = "pooling_param { kernel_size: 2 stride: 2 torch_pooling: true }"
    y = assert_agree(nets, "Pooling", {"x": np.ones(MAP)}, fields)["y"]
    assert y.shape == (1, 4, 2, 3)


def test_fields_that_change_no_value_are_taken(nets):
    text = 'mem_param { optimize_test: true exclude_blob: "y" } quantize: false\n'
    nets.assert_parity(text + declare("x", *MAP) + conv("y", "x", 2))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("quantize: true\n" + single("ReLU", "", MAP), "line 1: the net sets 'quant"),
        (single("ReLU", "quantization_param { bw_params: 8 }", MAP), "a few bits"),
        (single("FixedNeuron", "", MAP), "rounds to fixed point"),
        (single("Region", "", MAP), "uninitialised"),
        (single("Transpose", "transpose_param { dim: [1, 0] }", MAP), "each axis"),
        (single("Lstm", LSTM, (4, 2, 5), (4,)), "only with one sequence"),
        (single("Tiling", "tiling_param { tile_dim: 3 }", MAP), "tiles of 3x3"),
        (single("DecodeBBox", "", (3, 12), (3, 5)), "needs 8 numbers"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_refusals(nets, text, cause):
    assert cause in nets.refusal(text)
