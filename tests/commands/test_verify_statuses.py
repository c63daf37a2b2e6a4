"""What `verify` makes of flips, dead outputs, random layers and unusual inputs."""

from dataclasses import replace

import numpy as np
import pytest

import caffe2torch
from caffe2torch.commands.verify.compare.difference import compare
from caffe2torch.commands.verify.compare.ties import is_tie
from caffe2torch.commands.verify.inputs.seeded import InputMaker
from caffe2torch.commands.verify.wiring import Wiring
from caffe2torch.compiler.lowering.registry import built_in
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.options import Options
from support import DEMO
from support.nets import conv, declare, layer, write_caffemodel
from support.verifying import edit_module, statuses, verified

X = declare("x", 1, 3, 8, 8)
NAN, INF = np.nan, np.inf
PLUGIN = """
from caffe2torch.plugin import converts, operator


@converts("Triple")
def triple(layer, x):
    return layer.expression(operator("*", x, 3), x.shape)
"""


def power(name, bottom, scale=1, shift=0):
    fields = f"power_param {{ scale: {scale} shift: {shift} }}"
    return layer("Power", name, bottom, fields=fields)


def relu(name, bottom):
    return layer("ReLU", name, bottom)


def seeded(nets, text, **options):
    done = prepare(nets.prototxt(text), None, Options(init_missing=True, **options))
    return next(InputMaker(done, Wiring(done.tree.graph), done.preprocessing).seeded())[
        1
    ]


@pytest.mark.parametrize(
    ("expected", "found", "error"),
    [
        ([NAN, INF, -INF, 2], [NAN, INF, -INF, 2], 0),
        ([NAN, INF, 2], [NAN, INF, 3], 0.5),
        ([-3.4e38, 2], [-3.4e38, 3], 0.5),
        ([1, 2], [NAN, 2], INF),
        ([NAN, 2], [1, 2], INF),
        ([INF, 2], [-INF, 2], INF),
        ([0, 0], [0, 0.5], 0.5),
        ([1, 2], [1, 2, 3], INF),
        ([], [], 0),
    ],
)
def test_errors_beside_odd_values(expected, found, error):
    assert compare(np.float32(expected), np.float32(found)).error == error


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (power("a", "x", 1, -1000) + relu("y", "a"), "is 0 everywhere"),
        (power("a", "x", 1e12) + layer("Softmax", "y", "a"), "is saturated"),
        (power("a", "x", 0) + conv("y", "a", 2, 3), "does not change with the input"),
        (power("a", "x", 1, -1000) + layer("Log", "y", "a"), "holds NaN or infinity"),
    ],
)
def test_a_dead_output_is_no_pass_and_no_difference(text, reason, nets):
    report = verified(*nets.files(X + text))
    assert report["verdict"] == "dead"
    assert report["dead_outputs"] == {"y": reason}
    assert report["first_difference"] is None


def test_the_input_shrinks_for_a_net_that_pixels_would_saturate(nets):
    pool = "pooling_param { global_pooling: true }"
    text = X + layer("Pooling", "a", "x", fields=pool) + layer("Sigmoid", "y", "a")
    report = verified(*nets.files(text))
    assert (report["verdict"], report["input"]) == (
        "agrees",
        "seeded values from -1 to 1",
    )


@pytest.mark.parametrize(
    ("phase", "type", "fields"),
    [
        ("train", "Dropout", ""),
        ("test", "Dropout", "dropout_param { sample_weights_test: true }"),
        ("train", "Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 }"),
    ],
)
def test_layers_after_a_random_one_are_checked(phase, type, fields, nets):
    text = X + relu("a", "x") + layer(type, "lots", "a", fields=fields)
    report = verified(*nets.files(text + conv("y", "lots", 2)), "--phase", phase)
    assert report["verdict"] == "agrees"
    assert [statuses(report)[name] for name in ("lots", "y")] == ["random", "agrees"]


def test_dropout_left_on_at_test_time_is_a_fault(nets):
    files = nets.files(X + layer("Dropout", "drop", "x") + conv("y", "drop", 2))
    folder = caffe2torch.convert(*files, nets.folder / "model")
    edit_module(folder, "drop", "it.train = lambda mode: it")
    assert verified(*files, "--model", folder)["first_difference"]["layer"] == "drop"


def test_a_layer_without_a_reference_is_unchecked_but_not_those_after_it(nets):
    (plugin := nets.folder / "triple.py").write_text(PLUGIN)
    text = X + conv("a", "x", 2) + layer("Triple", "mine", "a") + conv("y", "mine", 2)
    files = nets.files(text, plugins=[plugin])
    folder = caffe2torch.convert(*files, nets.folder / "model", plugins=[plugin])
    report = verified(*files, "--plugin", plugin)
    assert report["verdict"] == "incomplete"
    assert list(statuses(report).values()) == [
        "agrees",
        "agrees",
        "unchecked",
        "agrees",
    ]
    edit_module(folder, "y", "it.bias.data += 1")
    report = verified(*files, "--plugin", plugin, "--model", folder)
    assert report["first_difference"]["layer"] == "y"


def near_tie(nets, text, top, caffe, with_bottom=True, gap=1e-7):
    """A dump in which Caffe's rounding put the other of two values ahead."""
    x = np.float32([[[[1, 1 - gap], [0.5, 0.2]]]])
    blobs = {"x": x, top: np.float32(caffe)}
    if with_bottom:
        blobs["a"] = x[..., ::-1] * np.float32([[1], [0]]) + x * np.float32([[0], [1]])
    np.savez(nets.folder / "dump.npz", **blobs)
    files = nets.files(declare("x", 1, 1, 2, 2) + relu("a", "x") + text)
    return statuses(verified(*files, "--against", nets.folder / "dump.npz"))["pick"]


ARGMAX = layer("ArgMax", "pick", "a")
POOL = "pooling_param { kernel_size: 2 }"
MASK = layer("Pooling", "pick", "a", top=["most", "mask"], fields=POOL)


@pytest.mark.parametrize(("text", "top"), [(ARGMAX, "pick"), (MASK, "mask")])
def test_a_near_tie_may_flip_but_a_clear_choice_may_not(text, top, nets):
    second, third = [[[[1]]]], [[[[2]]]]
    assert near_tie(nets, text, top, second) == "flip"
    assert near_tie(nets, text, top, second, with_bottom=False) == "flip"
    assert near_tie(nets, text, top, third, with_bottom=False) == "differs"
    assert near_tie(nets, text, top, second, with_bottom=False, gap=0.01) == "differs"


def test_an_exact_tie_must_be_broken_as_caffe_breaks_it(nets):
    assert near_tie(nets, MASK, "mask", [[[[1]]]], gap=0) == "differs"


def test_boxes_may_flip_only_as_far_as_rounding_explains(nets):
    done = prepare(nets.prototxt(X + relu("y", "x")), None, Options())
    last = done.net.layers[-1]
    detector = replace(last, traits=built_in().traits["DetectionOutput"])
    boxes = np.random.RandomState(0).uniform(size=(1, 1, 50, 7))
    boxes[..., 2] = [0.95, 0.95, *np.linspace(0.9, 0.1, 48)]

    def flips(found, exact):
        return is_tie([detector], last.tops[0], None, (boxes, found), 1e-4, exact)

    assert flips(boxes[:, :, [1, 0, *range(2, 50)]], exact=True)  # equal scores
    assert not flips(boxes[:, :, [0, 1, 3, 2, *range(4, 50)]], exact=True)
    assert not flips(np.delete(boxes, 9, 2), exact=True)
    assert flips(np.delete(boxes, 9, 2), exact=False)
    assert not flips(boxes[:, :, ::2], exact=False)
    assert not flips(boxes + [0, 0, 0, 0.01, 0, 0, 0], exact=False)
    boxes = boxes[0, 0, :, 2:]  # proposals, which have no scores
    assert flips(boxes[[1, 0, *range(2, 50)]], exact=True)
    assert not flips(boxes[::-1], exact=True)


def test_small_errors_that_add_up_are_a_fault(nets):
    names = ["x", *"abcde"]
    files = nets.files(X + "".join(map(relu, names[1:], names)))
    folder = caffe2torch.convert(*files, nets.folder / "model")
    for name in names[1:]:
        factor = 1 + (8e-5 if name == "b" else 5e-5)
        hook = f"it.register_forward_hook(lambda *args: args[-1] * {factor})"
        edit_module(folder, name, hook)
    report = verified(*files, "--model", folder)
    assert report["first_difference"]["layer"] == "b"
    assert "add up" in " ".join(report["summary"])


def test_rounding_that_the_net_itself_amplifies_is_no_fault(nets):
    text = X + conv("a", "x", 3, 3) + conv("b", "x", 3, 3)
    minus = "eltwise_param { coeff: 1 coeff: -1 }"
    prototxt = nets.prototxt(text + layer("Eltwise", "y", "a", "b", fields=minus))
    random = np.random.RandomState(0)
    filters, bias = random.normal(size=(3, 3, 3, 3)), np.zeros(3)
    twin = filters + 1e-4 * random.normal(size=filters.shape)
    saved = [("a", [filters, bias]), ("b", [twin, bias])]
    report = verified(prototxt, write_caffemodel(nets.folder / "w.caffemodel", saved))
    assert report["verdict"] == "agrees"
    assert statuses(report)["y"] == "rounding"


def test_a_dump_s_blob_that_was_overwritten_through_a_view_is_not_trusted(nets):
    text = X + power("a", "x", 2) + layer("Flatten", "flat", "a")
    files = nets.files(text + layer("ReLU", "relu", "flat", top="flat"))
    x = np.random.RandomState(0).normal(size=(1, 3, 8, 8))
    y = np.maximum(2 * x, 0)
    np.savez(nets.folder / "dump.npz", x=x, a=y, flat=y.reshape(1, -1, 1, 1))
    assert (
        verified(*files, "--against", nets.folder / "dump.npz")["verdict"] == "agrees"
    )


def test_labels_stay_among_the_classes_behind_a_resize(nets):
    shrink = "interp_param { shrink_factor: 2 }"
    text = (
        X
        + declare("label", 1, 1, 15, 15)
        + conv("score", "x", 5)
        + layer("Interp", "small", "label", fields=shrink)
        + layer("Flatten", "flat", "small")
        + layer("SoftmaxWithLoss", "loss", "score", "flat")
    )
    assert set(seeded(nets, text, outputs=["loss"])["label"].flat) == {0, 1, 2, 3, 4}
    nets.assert_parity(text, outputs=["loss"])


def test_sequences_get_indices_and_start_afresh(nets):
    table = "embed_param { input_dim: 7 num_output: 3 }"
    state = "recurrent_param { num_output: 2 }"
    text = (
        declare("words", 20, 4)
        + declare("cont", 20, 4)
        + layer("Embed", "vectors", "words", fields=table)
        + layer("LSTM", "y", "vectors", "cont", fields=state)
    )
    inputs = seeded(nets, text)
    assert set(inputs["words"].flat) == set(range(7))
    assert set(inputs["cont"].flat) == {0, 1}
    assert not inputs["cont"][0].any()


def test_regions_lie_inside_a_image_of_the_batch(nets):
    bins = "roi_pooling_param { pooled_h: 2 pooled_w: 2 }"
    text = declare("x", 2, 3, 20, 30) + declare("rois", 40, 5)
    rois = seeded(nets, text + layer("ROIPooling", "y", "x", "rois", fields=bins))[
        "rois"
    ]
    assert set(rois[:, 0]) == {0, 1}
    assert (rois[:, 1:3] <= rois[:, 3:]).all()
    assert ((rois[:, 1:] >= 0) & (rois[:, 1:] < [30, 20, 30, 20])).all()


def test_a_large_batch_is_cut_only_where_the_net_allows(nets):
    text = declare("x", 10, 3, 64, 64)
    halves = "slice_param { axis: 0 slice_point: 5 }"
    assert len(seeded(nets, text + relu("y", "x"))["x"]) == 2
    sliced = text + layer("Slice", "cut", "x", top=["a", "b"], fields=halves)
    assert len(seeded(nets, sliced)["x"]) == 10


def test_a_training_net_is_checked_at_a_small_batch_with_an_added_head():
    train = DEMO[0].with_name("train.prototxt")
    report = verified(train, DEMO[1], "--phase", "train", "--aux-from", "conv2_2")
    assert report["verdict"] == "agrees"
    assert report["layers"][0]["shape"] == [2, 3, 97, 97]
    assert statuses(report)["aux_classifier"] == "agrees"
