"""Which meaning a layer gets, when the user is asked, and the crops."""

import json

import numpy as np
import pytest
import torch

import caffe2torch
from caffe2torch.compiler.lowering.build import lower
from caffe2torch.compiler.lowering.registry import built_in
from caffe2torch.compiler.pipeline import open_sources
from caffe2torch.dialects.decisions import Dialect, DialectQuestion
from caffe2torch.dialects.topics import SHARED_NORMS, STOCK
from caffe2torch.forks import rc3d
from caffe2torch.options import Options
from support import run_cli
from support.nets import conv, declare, layer, write_caffemodel

DATA = declare("data", 1, 2, 12, 10)
LOSS = "SigmoidCrossEntropyLoss"


def window(type, name, bottom, fields):
    block = (
        "pooling_param {" if type == "Pooling" else "convolution_param { num_output: 2"
    )
    return layer(type, name, bottom, fields=f"{block} {fields} }}")


def padded(pad, kernel=3):
    return window("Convolution", "conv", "data", f"kernel_size: {kernel} pad: {pad}")


def crop(fields="", name="crop"):
    return layer("Crop", name, "conv", "data", fields=fields)


def fed_loss(source="ImageLabelmapData", fields="", loss=""):
    return (
        layer(source, "source", top=["data", "label"], fields=fields)
        + conv("score", "data", 1)
        + layer(LOSS, "loss", "score", "label", fields=loss)
    )


def on_data(type, fields="", name="it"):
    return layer(type, name, "data", fields=fields)


INTERP = on_data("Interp", "interp_param { zoom_factor: 2 }", "zoom")
SEGNET_BN = on_data("BN", "bn_param { bn_mode: LEARN }", "other")
FILLED_BN = on_data("BN", "bn_param { scale_filler { value: 1 } }")
BINS = on_data("Pooling", "pooling_param { bin_size: 1 }", "bins")
HED = DATA + padded(4) + crop()


def last_meaning(nets, text, named=None, blobs=None):
    weights = None
    if blobs is not None:
        saved = [("it", [np.ones(2)] * blobs)]
        weights = write_caffemodel(nets.folder / "saved.caffemodel", saved)
    sources = open_sources(nets.prototxt(text), weights, Options(dialect=named))
    last = sources.net.layers[-1]
    try:
        return sources.dialect.meaning(last.kind, last)
    except DialectQuestion:
        return "asks"


@pytest.mark.parametrize(
    ("text", "named", "blobs", "meaning"),
    [
        (HED, None, None, "asks"),
        (HED, "hed", None, "hed"),
        (HED, "bvlc", None, STOCK),
        (HED, "rcf", None, STOCK),
        (DATA + padded(1) + crop(), None, None, STOCK),  # both start at 0
        (DATA + padded(4, kernel=2) + crop(), None, None, STOCK),  # fractional
        (DATA + padded(4) + crop("crop_param {}"), "hed", None, STOCK),
        (DATA + padded(4) + crop("crop_param {}", "a") + crop(), None, None, STOCK),
        (DATA + padded(4) + crop("crop_param {}", "a") + crop(), "hed", None, "hed"),
        (DATA + BINS + padded(4) + crop(), None, None, "hed"),
        (DATA + BINS + padded(4) + crop(), "bvlc", None, STOCK),
        (fed_loss(), None, None, "asks"),
        (fed_loss("ImageSegData"), None, None, "asks"),
        (fed_loss("ImageData"), None, None, STOCK),
        (fed_loss(), "msrnet", None, "msrnet"),
        (fed_loss(fields="image_data_param { normalize: true }"), None, None, STOCK),
        (fed_loss(loss="loss_param { weight: 2 }"), "bvlc", None, "cpfp"),
        (
            fed_loss()
            + layer("AutoCrop", "a", "score", "data")
            + layer(LOSS, "b", "a", "label"),
            None,
            None,
            "rcf",
        ),
        (DATA + on_data("BN"), None, None, "asks"),
        (DATA + INTERP + on_data("BN"), None, None, STOCK),
        (DATA + on_data("BN"), "segnet", 4, STOCK),
        (DATA + on_data("BN"), "pspnet", 2, "segnet"),
        (DATA + SEGNET_BN + on_data("BN"), "bvlc", None, "segnet"),
        (DATA + on_data("BN", "bn_param { frozen: true }"), "segnet", None, STOCK),
        (DATA + on_data("BN", "bn_param { decay: 0.9 }"), "segnet", 2, "parsenet"),
        (DATA + INTERP + FILLED_BN, None, None, "segnet"),
        (DATA + BINS + FILLED_BN, None, None, "parsenet"),
        (DATA + on_data("Normalize"), None, None, "asks"),
        (DATA + on_data("Normalize"), None, 0, "normface"),
        (DATA + on_data("Normalize"), "bvlc", 1, STOCK),
        (DATA + on_data("BatchNorm"), None, 3, STOCK),
        (DATA + on_data("BatchNorm"), "bvlc", 5, "nvcaffe"),
        (
            "default_forward_math: FLOAT " + DATA + on_data("BatchNorm"),
            None,
            3,
            "nvcaffe",
        ),
        (DATA + INTERP + on_data("Exp"), None, None, "pspnet"),
        (DATA + INTERP + on_data("Exp"), "bvlc", None, STOCK),
        (DATA + SEGNET_BN + INTERP + on_data("Accuracy"), None, None, "segnet"),
    ],
    ids=lambda value: "net" if "layer" in str(value) else None,
)
def test_evidence(nets, text, named, blobs, meaning):
    assert last_meaning(nets, text, named, blobs) == meaning


def test_the_question_names_models_and_spares_other_outputs(nets):
    message = nets.refusal(HED)
    assert "(3, 3)" in message
    assert "--dialect hed: HED" in message and "--dialect bvlc: DSS" in message
    nets.load(HED, outputs=["conv"])
    shapes = {"input_shapes": {"data": (1, 3, 4, 4)}}
    nets.load(fed_loss(), **shapes)
    assert "--dialect rcf" in nets.refusal(fed_loss(), phase="train", **shapes)


def test_the_summary_and_manifest_say_what_was_decided(nets, tmp_path):
    text = DATA + BINS + padded(4) + crop() + crop("crop_param {}", "corner")
    files = nets.files(text, dialect="hed")
    shown = run_cli(
        "convert", *files, "--dialect", "hed", "-o", tmp_path / "out"
    ).output
    assert "Crop has the hed meaning: as asked" in shown
    assert (
        "Crop 'corner' has the stock meaning: layer 'corner' sets crop_param" in shown
    )
    record = json.loads((tmp_path / "out/manifest.json").read_text())["dialect"]
    assert record["name"] == "hed"
    assert record["decisions"]["Crop 'corner'"]["meaning"] == STOCK


LABELS = declare("label", 1, 1, 12, 10)
# For each topic, a net whose code depends on its meaning.
SENSITIVE = {
    "Accuracy": LABELS + layer("Accuracy", "it", "data", "label", top=["a", "b"]),
    "BN": on_data("BN"),
    "BatchNorm": on_data("BatchNorm", "batch_norm_param { eps: 1e-7 }"),
    "Crop": padded(4) + crop(),
    "DetectionOutput": declare("loc", 1, 4)
    + declare("conf", 1, 2)
    + declare("priors", 1, 2, 4)
    + layer(
        "DetectionOutput",
        "it",
        "loc",
        "conf",
        "priors",
        fields="detection_output_param { num_classes: 2 }",
    ),
    "Eltwise": on_data("Eltwise"),
    "InnerProduct": on_data(
        "InnerProduct", "inner_product_param { num_output: 2 normalize: true }"
    ),
    "Parameter": layer(
        "Parameter",
        "it",
        fields="parameter_param { shape { dim: 1 } blob_filler { value: 2 } }",
    ),
    "Warp": declare("flow", 1, 2, 12, 10) + layer("Warp", "it", "data", "flow"),
    "Exp": on_data("Exp", "exp_param { shift: 2 }"),
    "InfogainLoss": declare("row", 2, 3)
    + declare("label", 2)
    + declare("table", 3, 3)
    + layer("InfogainLoss", "it", "row", "label", "table"),
    "Interp": INTERP,
    "LSTM": declare("cont", 1, 2)
    + layer("LSTM", "it", "data", "cont", fields="recurrent_param { num_output: 2 }"),
    "UNPOOLING": on_data("UNPOOLING", "unpooling_param { unpool: AVE kernel_size: 1 }"),
    "Normalize": on_data("Normalize"),
    "norm_param": on_data("Normalize", "norm_param {}"),
    "SmoothL1Loss": layer("SmoothL1Loss", "it", "data", "data"),
    "SoftmaxWithLoss": LABELS
    + layer(
        "SoftmaxWithLoss",
        "it",
        "data",
        "label",
        fields="loss_param { normalization: NONE }",
    ),
    "Pooling": window("Pooling", "it", "data", "kernel_size: 3 stride: 2")
    + window("Pooling", "floor", "data", "kernel_size: 3 stride: 2 ceil_mode: false"),
    "Upsample": on_data("Upsample"),
    "PriorBox": layer(
        "PriorBox", "it", "data", "data", fields="prior_box_param { min_size: 4 }"
    ),
    LOSS: layer(LOSS, "it", "data", "data", fields="loss_param { ignore_label: 2 }"),
    "bilinear filler": conv("it", "data", 2, 3, 'weight_filler { type: "bilinear" }'),
}


RC3D = (rc3d.PROPOSAL, rc3d.SETTINGS, "ROIPooling")  # which need a video
# The tests of cv2.dnn hold that dialect's meanings to OpenCV itself.
OPENCVS = {k for k, x in built_in().topics.items() if [*x.meanings] == ["opencv"]}


def meanings_of(name):
    topic = built_in().topics[name]
    rules = (*topic.proofs, *topic.signs, *topic.hints)
    by_evidence = {m for _, *found in rules for m in found}
    assert by_evidence | {topic.default} <= {*topic.meanings, STOCK, ""}
    # These go by a block, by saved blobs, and by a field.
    return set(topic.meanings) - {"opencv", "deeplab", "intel", "textboxes-plus"}


@pytest.mark.parametrize(
    "topic", sorted(built_in().topics.keys() - OPENCVS - {SHARED_NORMS, "Scale", *RC3D})
)
def test_no_meaning_falls_back_to_stock(nets, monkeypatch, topic):
    prototxt = nets.prototxt(DATA + SENSITIVE[topic])

    def converted(meaning):
        monkeypatch.setattr(
            Dialect,
            "meaning",
            lambda _, name, *layer: meaning if name == topic else STOCK,
        )
        options = Options(phase="train", init_missing=True)
        try:
            graph = lower(open_sources(prototxt, None, options)).graph()
        except caffe2torch.ConversionError:
            # PiCANet's defaults must be stated, and stock Caffe lacks these two forms.
            lacking = meaning == STOCK and topic in ("Eltwise", "InnerProduct")
            assert meaning == "picanet" or lacking
            return None
        return [
            (
                [w.lr_mult for w in node.weights.values()],
                node.module,
                node.expression,
                [w.array.tolist() for w in node.weights.values()],
            )
            for node in graph.nodes
        ]

    assert meanings_of(topic)
    for meaning in meanings_of(topic):
        assert converted(meaning) != converted(STOCK), meaning


def test_shared_statistics_that_were_saved_apart(nets):
    names = "".join(f'param {{ name: "{name}" }}' for name in "mvc")
    text = DATA + "".join(layer("BatchNorm", n, "data", fields=names) for n in "ab")

    def first_mean(means, more="", **options):
        saved = [(n, [[m, m], [1, 1], [1]]) for n, m in zip("ab", means, strict=True)]
        weights = write_caffemodel(nets.folder / "saved.caffemodel", saved)
        model = caffe2torch.load(nets.prototxt(text + more), weights, **options)
        return model.a.running_mean[0], model.a.running_mean is model.b.running_mean

    assert first_mean([3, 3]) == (3, True)
    assert first_mean([3, 4], dialect="bvlc") == (4, True)
    assert first_mean([3, 4], dialect="pspnet") == (3, False)
    assert first_mean([3, 4], INTERP) == (3, False)
    files = nets.prototxt(text), nets.folder / "saved.caffemodel"
    folder = caffe2torch.convert(*files, nets.folder / "apart", dialect="pspnet")
    again = caffe2torch.load(folder)
    assert (again.a.running_mean[0], again.b.running_mean[0]) == (3, 4)
    with pytest.raises(DialectQuestion, match="copies of them differ"):
        first_mean([3, 4])

    def inspected(more):
        files = nets.prototxt(text + more), nets.folder / "saved.caffemodel"
        return json.loads(run_cli("inspect", *files, "--json").output)

    assert "copies of them differ" in inspected("")["obstacles"][0]["message"]
    assert SHARED_NORMS in inspected(INTERP)["dialect"]["decisions"]


def test_mapped_crop_lines_its_bottoms_up_at_any_size(nets):
    geometry = "kernel_h: 3 kernel_w: 5 pad_h: 7 pad_w: 6 dilation: 2"
    text = (
        DATA
        + window("Convolution", "wide", "data", geometry)
        + window("Pooling", "pool", "wide", "kernel_size: 2 stride: 2")
        + window("Deconvolution", "conv", "pool", "kernel_size: 4 stride: 2")
        + crop()
        + layer("AutoCrop", "again", "wide", "crop")
    )
    outputs = {"dialect": "hed", "outputs": ["wide", "conv", "crop", "again"]}
    nets.assert_parity(text, **outputs)
    blobs = nets.load(text, **outputs)(torch.rand(2, 2, 7, 15))
    assert torch.equal(blobs["crop"], blobs["conv"][..., 6:13, 3:18])
    assert torch.equal(blobs["again"], blobs["wide"][..., 5:12, 2:17])


def test_mapped_crop_passes_parsenets_global_context(nets):
    spread = "unpooling_param { unpool: REP out_kernel_size: 0 out_stride: 0 }"
    text = (
        DATA
        + padded(4)
        + layer("Pooling", "mean", "conv", fields="pooling_param { bin_size: 1 }")
        + conv("score", "mean", 2)
        + layer("UnPooling", "wide", "score", "conv", fields=spread)
        + layer("Eltwise", "sum", "wide", "conv")
        + layer("Crop", "crop", "sum", "data")
    )
    nets.assert_parity(text)
    assert nets.load(text).crop.offset == 3


@pytest.mark.parametrize(
    ("text", "dialect", "cause"),
    [
        (padded(4, kernel=2) + crop(), "hed", "fractional"),
        (padded(0) + crop(), "hed", "negative"),
        (
            window("Pooling", "conv", "data", "kernel_size: 2 stride: 2") + crop(),
            "hed",
            "strides",
        ),
        (declare("conv", 1, 2, 20, 20) + crop(), "hed", "map back only"),
        (padded(0) + crop(), None, "cannot crop 'conv' (1x2x10x8)"),
        (padded(4) + crop("crop_param { offset: [1, 2, 3] }"), None, "3 offsets for 2"),
        (padded(4) + crop("crop_param { axis: 4 }"), None, "axis 4"),
    ],
    ids=lambda value: "net" if "layer" in str(value) else None,
)
def test_crops_that_caffe_refuses(nets, text, dialect, cause):
    assert cause in nets.refusal(DATA + text, dialect=dialect)


TINY = (
    DATA
    + conv("conv", "data", 2)
    + window("Pooling", "pool", "conv", "kernel_size: 2 stride: 1")
    + conv("head", "pool", 2)
    + layer("Concat", "route", "pool", "conv")
)


@pytest.mark.parametrize("outputs", [None, ["head"]])
def test_a_mismatch_names_the_dialect_that_fits(nets, outputs):
    message = nets.refusal(TINY, outputs=outputs)
    assert "cannot join" in message and "pass --dialect darknet-tiny." in message
    nets.load(TINY, outputs=outputs, dialect="darknet-tiny")


def test_a_mismatch_is_no_question_where_the_answer_changes_nothing(nets):
    nets.load(TINY, outputs=["conv"])
    nets.load(TINY, outputs=["head"], dialect="bvlc")
    hopeless = TINY.replace("kernel_size: 2 stride: 1", "kernel_size: 5 stride: 1")
    nets.load(hopeless + layer("Strange", "s", "head"), outputs=["head"])
    assert "--dialect" not in nets.refusal(hopeless)


def test_a_mismatch_at_another_size_does_not_blame_the_dialect(nets):
    text = (
        DATA
        + window("Pooling", "pool", "data", "kernel_size: 2 stride: 2")
        + window("Convolution", "conv", "data", "kernel_size: 2 stride: 2")
        + layer("Eltwise", "sum", "pool", "conv")
    )
    odd = {
        "input_shapes": {"data": (1, 2, 13, 11)}
    }  # which fits if pooling rounds down
    assert "--dialect" not in nets.refusal(text, **odd)
    nets.load(text, outputs=["pool"], **odd)


def test_an_unknown_dialect_is_refused(nets):
    with pytest.raises(caffe2torch.ConversionError, match="Did you mean 'hed'"):
        caffe2torch.load(nets.prototxt(HED), dialect="HED")


@pytest.mark.parametrize(
    ("shape", "cause"), [([1] * 30, "32 axes"), ([2**15, 2**15], "2,147,483,647")]
)
def test_tops_keep_to_caffes_limits(nets, tmp_path, shape, cause):
    plugin = tmp_path / "grow.py"
    plugin.write_text(
        "from caffe2torch.plugin import converts, method\n"
        "@converts('Grow')\n"
        "def grow(layer, x):\n"
        f"    return layer.expression(method(x, 'clone'), [*{shape}, *x.shape])\n"
    )
    assert cause in nets.refusal(DATA + on_data("Grow"), plugins=[plugin])
