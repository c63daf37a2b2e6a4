"""Published nets, by their fingerprints; and the questions for nets that are not."""

import json

import pytest
import torch

import caffe2torch
from caffe2torch.compiler.lowering.registry import built_in
from caffe2torch.compiler.pipeline import open_sources
from caffe2torch.compiler.preprocessing.presets import PRESETS
from caffe2torch.dialects import known
from caffe2torch.dialects.topics import dialects_of
from caffe2torch.options import Options
from support import FIXTURES, ROOT, import_file, run_cli
from support.nets import conv, declare, layer

DATA = declare("data", 1, 3, 12, 10)
WIDE = layer(
    "Convolution",
    "conv",
    "data",
    fields="convolution_param { num_output: 1 kernel_size: 3 pad: 4 }",
)
CROPPED = DATA + WIDE + layer("Crop", "crop", "conv", "data")
UPSAMPLED = DATA + layer("Upsample", "up", "data")


@pytest.fixture
def publish(nets, monkeypatch):
    def add(text, **facts):
        net = open_sources(nets.prototxt(text), None, Options()).net
        table = {known.fingerprint(net): known.KnownNet("EdgeNet", **facts)}
        monkeypatch.setattr(known, "_table", lambda: table)

    return add


def test_the_table_names_real_dialects_and_presets():
    assert known.known_by_name("HED").dialect == "hed"
    for row in known._table().values():
        assert row.dialect in (None, *dialects_of(built_in().topics.values()))
        assert set(row.presets) <= set(PRESETS) and (row.dialect or row.presets)


def test_a_known_net_gets_its_dialect_name_and_offer(nets, publish):
    publish(CROPPED, dialect="hed", presets=("pspnet", "hed"))
    edited = "# mine\n" + CROPPED.replace("num_output: 1", "num_output:\n 5").replace(
        DATA,
        layer(
            "Input",
            "in",
            top="data",
            fields="input_param { shape { dim: [2, 3, 8, 9] } }",
        ),
    )
    folder = nets.folder / "out"
    shown = run_cli("convert", *nets.files(edited), "-o", folder).output
    assert "Crop has the hed meaning: this is EdgeNet's net" in shown
    assert "This is EdgeNet's net: add --preset pspnet for" in shown
    model = caffe2torch.load(folder)
    assert type(model).__name__ == "EdgeNet" and model.crop.offset == 3
    refused = run_cli(
        "run", folder, FIXTURES / "demo/images", "-o", nets.folder / "maps"
    )
    assert refused.exit_code and "add --preset pspnet for" in refused.output


def test_another_name_or_a_named_dialect_undoes_that(nets, publish):
    publish(CROPPED, dialect="hed")
    assert "--dialect hed" in nets.refusal(CROPPED.replace('"crop"', '"cut"'))
    blobs = nets.load(CROPPED, dialect="bvlc", outputs=["conv", "crop"])(
        torch.rand(1, 3, 12, 10)
    )
    assert torch.equal(blobs["crop"], blobs["conv"][..., :12, :10])


def test_a_stripped_upsample_is_a_question_even_in_a_known_net(nets, publish):
    publish(UPSAMPLED, dialect="darknet-tiny")
    for named in (None, "bvlc"):
        assert "--dialect tensorrt" in nets.refusal(UPSAMPLED, dialect=named)
    for named, height in (("tensorrt", 24), ("darknet", 12)):
        assert (
            nets.assert_parity(UPSAMPLED, dialect=named).outputs[0].shape[2] == height
        )


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        (
            layer("ImageLabelmapData", "source", top=["data", "label"])
            + conv("score", "data", 3)
            + layer("SoftmaxWithLoss", "loss", "score", "label"),
            "deepskeleton",
        ),
        (
            DATA
            + declare("label", 1, 1, 12, 10)
            + conv("conv", "data", 1)
            + layer("Crop", "crop", "conv", "data")
            + layer("SigmoidCrossEntropyLoss", "loss", "crop", "label"),
            "hed",
        ),
        (
            DATA
            + layer(
                "Interp",
                "final_fusion",
                "data",
                fields="interp_param { zoom_factor: 2 }",
            ),
            "msrnet",
        ),
    ],
    ids=["softmax", "sigmoid", "interp"],
)
def test_questions(nets, text, choice):
    options = {"phase": "train", "input_shapes": {"data": (1, 3, 12, 10)}}
    assert f"--dialect {choice}" in nets.refusal(text, **options)
    nets.assert_parity(text, dialect=choice, **options)


def test_the_script_adds_a_row_once(nets, monkeypatch):
    script = import_file(ROOT / "tools/add_known_net.py")
    monkeypatch.setattr(script, "TABLE", nets.folder / "known.json")
    script.TABLE.write_text("{}")
    prototxt = nets.prototxt(CROPPED)
    script.add(["Mine", str(prototxt), "--dialect", "hed"], standalone_mode=False)
    mark = known.fingerprint(open_sources(prototxt, None, Options()).net)
    row = {"dialect": "hed", "fingerprints": [mark]}
    assert json.loads(script.TABLE.read_text()) == {"Mine": row}
    with pytest.raises(Exception, match="already, as Mine"):
        script.add(["Yours", str(prototxt)], standalone_mode=False)


def test_a_known_net_gives_the_channels_that_its_data_layer_does_not(nets, publish):
    fields = "data_param { batch_size: 1 } transform_param { crop_size: 4 }"
    text = layer("Data", "data", fields=fields) + conv("conv", "data", 2)
    assert "--input-shape" in nets.refusal(text)
    publish(text, channels={"data": 5})
    assert nets.load(text).conv.in_channels == 5
