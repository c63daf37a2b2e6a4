"""Loss and metric layers: the model against the reference, and their gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from caffe2torch import ConversionError, runtime
from caffe2torch.formats.schema import message_class
from support.nets import declare, layer
from support.parity import assert_agree, net_for, one_layer, run

SIGMOID = "SigmoidCrossEntropyLoss"
CASENET = "MultiChannelReweightedSigmoidCrossEntropyLoss"
randoms = st.integers(0, 999).map(np.random.RandomState)
shapes = st.lists(st.integers(1, 4), min_size=2, max_size=4).map(tuple)
divisors = st.sampled_from(
    ["", "normalize: true", "normalize: false", "normalize: false normalization: VALID"]
    + [f"normalization: {mode}" for mode in ("FULL", "VALID", "BATCH_SIZE", "NONE")]
)
ignores = st.sampled_from([None, 0, 255, -1])


def ignoring(label):
    return "" if label is None else f"ignore_label: {label}"


@st.composite
def classified(draw, any_axis=True):
    """Scores with many ties and their labels, the class axis, and the ignored label."""
    shape, random, ignored = draw(shapes), draw(randoms), draw(ignores)
    axis = draw(st.integers(1, len(shape) - 1)) if any_axis else 1
    labels = random.randint(shape[axis], size=shape[:axis] + shape[axis + 1 :])
    if ignored is not None:
        labels[random.rand(*labels.shape) < 0.3] = ignored
    scores = random.randint(-2, 3, shape) * draw(st.sampled_from([1, 30]))
    return (
        {"x": scores, "label": labels},
        axis - len(shape) * draw(st.booleans()),
        ignored,
    )


@given(classified(), divisors, st.sampled_from([None, "true", "false"]))
def test_softmax_loss(nets, drawn, divisor, weighting):
    inputs, axis, ignored = drawn
    if weighting:
        weights = [c + 0.5 for c in range(inputs["x"].shape[axis])]
        divisor += f" weight_by_label_freqs: {weighting} class_weighting: {weights}"
    fields = f"loss_param {{ {divisor} {ignoring(ignored)} }}"
    fields += f"softmax_param {{ axis: {axis} }}"
    assert_agree(nets, "SoftmaxWithLoss", inputs, fields)


@given(classified(any_axis=False), st.booleans())
def test_deeplabs_softmax_loss(nets, drawn, weighted):
    inputs, _, ignored = drawn
    weights = (f"{c + 0.25}\n" for c in range(inputs["x"].shape[1]))
    (nets.folder / "weights.txt").write_text("".join(weights), "utf-8-sig")
    fields = (
        f"ignore_label: 7 {ignoring(ignored)}"
        + ' weight_source: "weights.txt"' * weighted
    )
    assert_agree(nets, "SoftmaxWithLoss", inputs, f"softmaxloss_param {{ {fields} }}")


@given(
    shapes,
    randoms,
    divisors,
    ignores,
    st.sampled_from(["bvlc", "pspnet", "hed", "cpfp", "rcf", "msrnet"]),
    st.sampled_from(["", "", "weight: 3"]),
)
def test_sigmoid_loss(nets, shape, random, divisor, ignored, dialect, weight):
    labels = random.choice([0, 0, 1, 1, 0.4, -1], shape).reshape(shape[0], -1)
    inputs = {"x": random.normal(0, 5, shape), "label": labels}
    fields = f"loss_param {{ {divisor} {ignoring(ignored)} {weight} }}"
    assert_agree(nets, SIGMOID, inputs, fields, dialect=dialect)


@pytest.mark.parametrize(("dialect", "expected"), [("hed", 0.1), ("rcf", 0)])
def test_gradient_at_a_weak_edge(nets, dialect, expected):
    model = nets.load(one_layer(SIGMOID, {"x": (1, 3), "t": (1, 3)}), dialect=dialect)
    x = torch.zeros(1, 3, requires_grad=True)
    model(x, torch.tensor([[0, 1, 0.4]])).backward()
    assert x.grad[0, 2].item() == pytest.approx(expected)


def test_equal_meanings_give_equal_code(nets):
    text = one_layer(SIGMOID, {"x": (2, 3), "label": (2, 3)})
    for dialect in ("bvlc", "pspnet"):
        source = (nets.convert(text, dialect=dialect) / "model.py").read_text()
        assert "self.it = SigmoidLoss()" in source


@settings(max_examples=12)
@given(randoms, st.sampled_from([1, 31, 32, 40]), st.integers(1, 3))
def test_casenets_loss(nets, random, classes, batch):
    words = random.randint(
        2**32, size=(batch, classes // 32 + 1, 3, 2), dtype=np.uint32
    )
    words *= random.rand(batch, 1, 3, 2) < 0.6
    x = random.normal(0, 3, (batch, classes, 3, 2))
    assert_agree(nets, CASENET, {"x": x, "label": words.view(np.float32)})


@given(classified(), divisors, randoms, st.booleans(), st.integers(1, 2))
def test_infogain_loss(nets, drawn, divisor, random, from_file, tops):
    inputs, axis, ignored = drawn
    matrix = random.rand(1, 1, *[inputs["x"].shape[axis]] * 2)
    blob = message_class("BlobProto")(shape={"dim": matrix.shape}, data=matrix.ravel())
    (nets.folder / "h.bin").write_bytes(blob.SerializeToString())
    fields = f"loss_param {{ {divisor} {ignoring(ignored)} }}"
    fields += f'infogain_loss_param {{ axis: {axis} source: "h.bin" }}'
    inputs = inputs if from_file else {**inputs, "h": 2 * matrix}
    assert_agree(nets, "InfogainLoss", inputs, fields, ["y", "prob"][:tops])


@settings(max_examples=12)
@given(shapes, randoms, st.sampled_from(["L1", "L2"]))
def test_losses_with_one_label_a_row(nets, shape, random, norm):
    classes = int(np.prod(shape[1:]))
    inputs = {
        "x": random.normal(1, 1, shape),
        "t": random.randint(classes, size=shape[0]),
    }
    assert_agree(nets, "HingeLoss", inputs, f"hinge_loss_param {{ norm: {norm} }}")
    assert_agree(nets, "MultinomialLogisticLoss", inputs)
    inputs["h"] = random.rand(classes, classes)
    assert_agree(nets, "InfogainLoss", inputs, dialect="pspnet")


@settings(max_examples=12)
@given(shapes, randoms, st.sampled_from(["true", "false"]), st.sampled_from([1, 2.5]))
def test_losses_of_pairs(nets, shape, random, legacy, margin):
    a, b = random.rand(*shape), random.rand(*shape).reshape(shape[0], -1)
    assert_agree(nets, "EuclideanLoss", {"a": a, "b": b})
    inputs = {
        "a": a.reshape(b.shape),
        "b": b,
        "s": random.choice([0, 0.5, 1, 2], len(a)),
    }
    fields = f"contrastive_loss_param {{ margin: {margin} legacy_version: {legacy} }}"
    assert_agree(nets, "ContrastiveLoss", inputs, fields)


def test_contrastive_gradient_is_finite_for_an_equal_pair():
    a = torch.ones(1, 3, requires_grad=True)
    runtime.ContrastiveLoss()(a, torch.ones(1, 3), torch.zeros(1)).backward()
    assert a.grad.tolist() == [[0, 0, 0]]


@given(shapes, randoms, st.integers(2, 4), st.none() | divisors, st.booleans())
def test_smooth_l1_loss(nets, shape, random, bottoms, divisor, sigma):
    inputs = {name: random.normal(0, 1, shape) for name in "abvw"[:bottoms]}
    fields = "" if divisor is None else f"loss_param {{ {divisor} }}"
    fields += "smooth_l1_loss_param { sigma: 3 }" * sigma
    assert_agree(nets, "SmoothL1Loss", inputs, fields)


@pytest.mark.parametrize(("neighbour", "expected"), [("ReLU", 90), ("PSROIPooling", 6)])
def test_rfcns_box_loss_is_divided_by_positions(nets, neighbour, expected):
    inputs = {"a": np.full((2, 4, 3, 5), 2), "b": np.zeros((2, 4, 3, 5))}
    text = net_for("SmoothL1Loss", inputs) + layer(neighbour, "other", "a")
    assert run(nets.load(text, outputs=["y"]), inputs)["y"] == expected
    nets.assert_parity(text, outputs=["y"])


@given(classified(), st.sampled_from(["bvlc", "pspnet", "segnet"]), st.data())
def test_accuracy(nets, drawn, dialect, data):
    inputs, axis, ignored = drawn
    top_k = data.draw(st.integers(1, inputs["x"].shape[axis]))
    if dialect != "bvlc" and data.draw(st.booleans()):
        ignored = None  # so that the void label counts as a miss
    fields = f"accuracy_param {{ axis: {axis} top_k: {top_k} {ignoring(ignored)} }}"
    tops = ["y", "each"][: data.draw(st.integers(1, 2))]
    assert_agree(nets, "Accuracy", inputs, fields, tops, dialect=dialect)


@given(classified(any_axis=False))
def test_seg_accuracy(nets, drawn):
    inputs, _, ignored = drawn
    fields = f"seg_accuracy_param {{ ignore_label: 9 {ignoring(ignored)} }}"
    assert_agree(nets, "SegAccuracy", inputs, fields)


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("", [1, 0, 0]),
        ("reset: false", [1, 1 / 2, 1 / 3]),
        ("test_iter: 1", [1, 1 / 2, 0]),
    ],
)
def test_seg_accuracy_over_several_calls(nets, field, expected):
    batches = [{"x": [[1, 0]], "label": [label]} for label in (0, 1, 1)]
    fields = f"seg_accuracy_param {{ {field} }}"
    model = nets.load(net_for("SegAccuracy", batches[0], fields))
    found = [run(model, batch)["y"].flatten()[0].item() for batch in batches]
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("label", [-1, 3])
@pytest.mark.parametrize(
    ("type", "fields"),
    [
        ("SoftmaxWithLoss", ""),
        ("SoftmaxWithLoss", "softmaxloss_param { ignore_label: 255 }"),
        ("InfogainLoss", ""),
        ("HingeLoss", ""),
        ("MultinomialLogisticLoss", ""),
        ("Accuracy", ""),
        ("SegAccuracy", ""),
    ],
)
def test_a_label_that_is_no_class_is_an_error(nets, type, fields, label):
    inputs = {"x": np.ones((2, 3)), "label": [0, label]}
    if type == "InfogainLoss":
        inputs["h"] = np.eye(3)
    with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
        run(nets.load(net_for(type, inputs, fields)), inputs)
    with pytest.raises(ConversionError, match=f"label {label}, which is out of bounds"):
        assert_agree(nets, type, inputs, fields)


@pytest.mark.parametrize(
    ("type", "shapes", "fields", "cause"),
    [
        ("SoftmaxWithLoss", [(2, 3), (3,)], "", "cannot join"),
        (
            "SoftmaxWithLoss",
            [(2, 3), (2,)],
            "loss_param { weight_by_label_freqs: true }",
            "0 class weights for 3",
        ),
        (
            "SoftmaxWithLoss",
            [(2, 3), (2,)],
            'softmaxloss_param { weight_source: "junk" }',
            "only numbers",
        ),
        ("InfogainLoss", [(2, 3), (2,)], "", "needs a matrix"),
        ("InfogainLoss", [(2, 3), (2,), (2, 2)], "", "3x3 matrix"),
        (
            "InfogainLoss",
            [(2, 3), (2,)],
            'infogain_loss_param { source: "junk" }',
            "BlobProto",
        ),
        (
            "InfogainLoss",
            [(2, 3), (2,)],
            'infogain_loss_param { source: "gone" }',
            "needs a file",
        ),
        ("EuclideanLoss", [(2, 3), (3, 2)], "", "cannot join"),
        ("EuclideanLoss", [(2, 3), (2, 1)], "", "cannot join"),
        ("HingeLoss", [(2, 3), (2, 2)], "", "cannot join"),
        ("ContrastiveLoss", [(2, 3, 2), (2, 3, 2), (2,)], "", "Flatten"),
        (
            "SmoothL1Loss",
            [(2, 3), (2, 3)],
            "smooth_l1_loss_param { sigma: 0 }",
            "sigma",
        ),
        (CASENET, [(2, 32, 3, 3), (2, 1, 3, 3)], "", "2 label channels"),
        ("Accuracy", [(2, 3), (2,)], "accuracy_param { top_k: 4 }", "only 3 classes"),
    ],
)
def test_refusals(nets, type, shapes, fields, cause):
    (nets.folder / "junk").write_text("not numbers")
    bottoms = dict(zip("abc", shapes, strict=False))
    assert cause in nets.refusal(one_layer(type, bottoms, fields))


def test_verify_checks_a_net_with_several_losses(nets):
    text = declare("x", 2, 3, 4, 5) + declare("label", 2, 1, 4, 5)
    for type in ("SoftmaxWithLoss", "Accuracy", "SegAccuracy"):
        text += layer(type, type.lower(), "x", "label")
    assert len(nets.assert_parity(text).rows) >= 3


@pytest.mark.parametrize(
    ("module", "labels"),
    [
        (runtime.WeightedMeanSoftmaxLoss((255,), (1, 2, 3)), (2, 4)),
        (runtime.InfogainLoss(3), (2, 4)),
        (runtime.MultinomialLoss(), (2,)),
        (runtime.HingeLoss(), (2,)),
        (runtime.SigmoidLoss((), "none", (1, 1), True, True), (2, 3, 4)),
        (runtime.MultiLabelEdgeLoss(), (2, 1, 4)),
        (runtime.SmoothL1Loss(), (2, 3, 4)),
        (runtime.Accuracy(), (2, 4)),
        (runtime.SegAccuracy(3), (2, 4)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_modules_compile_whole_and_take_other_types(module, labels):
    seeded = torch.Generator().manual_seed(0)
    x = torch.rand(2, 3, 4, generator=seeded)
    target = torch.randint(2, labels, generator=seeded).float()
    expected = module(x, target).flatten().tolist()
    compiled = torch.compile(module, fullgraph=True, backend="eager")
    for found in (compiled(x, target), module.double()(x.double(), target)):
        assert found.flatten().tolist() == pytest.approx(expected, rel=1e-5)
