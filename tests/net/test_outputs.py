"""Which layers are left out, and on what evidence."""

from dataclasses import replace

import pytest

from caffe2torch.compiler.lowering.registry import built_in
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.compiler.pipeline import compile_net
from caffe2torch.formats.files import open_file
from caffe2torch.formats.message import Message
from caffe2torch.formats.prototxt import read_prototxt
from caffe2torch.net.net import build_net
from caffe2torch.net.weights import SavedWeights
from caffe2torch.options import Options
from support import run_cli
from support.nets import conv, declare, layer

NET = declare("data", 1, 3, 4, 4) + conv("y", "data", 2)
FED = layer("OddSource", "feed", top=["data", "truth"]) + conv("y", "data", 2)


def python(module, name):
    return f'python_param {{ module: "{module}" layer: "{name}" }}'


@pytest.mark.parametrize(
    "end",
    [
        layer("Python", "z", "y", fields=python("loss_layers", "L2Normalize")),
        layer("Python", "z", "y", fields=python("mine", "EvaluateLoss")),
        layer("GlossFinish", "z", "y"),
        declare("guide", 1, 3, 4, 4) + layer("LosslessCRF", "z", "y", "guide"),
        layer("FocalLoss", "z", "y", "data"),
    ],
)
def test_an_unknown_layer_is_not_left_out_for_its_name(nets, end):
    assert "unknown" in nets.refusal(NET + end)


@pytest.mark.parametrize(
    "text",
    [
        FED + layer("Criterion", "z", "y", "truth"),
        NET + declare("label", 1, 1, 4, 4) + layer("Criterion", "z", "y", "label"),
        NET
        + declare("t", 1)
        + layer("Criterion", "z", "y", "t", fields="loss_weight: 1"),
        NET + layer("Criterion", "z", "y", top=[]),
    ],
)
def test_an_unknown_layer_that_needs_a_label_is_left_out_and_named(nets, text):
    shape = ("--input-shape", "data=1,3,4,4")
    options = ("--init-missing", *shape, "-o", nets.folder / "out")
    output = run_cli("convert", nets.prototxt(text), *options).output
    assert "output    y " in output and "'z', of the unknown type 'Criterion'" in output
    assert "unknown type" in nets.refusal(
        text, phase="train", input_shapes={"data": [1, 3, 4, 4]}
    )


def test_parsed_files_are_never_edited(nets):
    def text(message):
        return {
            name: [text(x) if isinstance(x, Message) else x for x, _ in entries]
            for name, entries in message.entries.items()
        }

    norm = "bn_param { frozen: true } param { lr_mult: 0 }"
    end = layer("BN", "n", "y", fields=norm) + layer(
        "EuclideanLoss", "e", "n", "y", top=[]
    )
    file, options = open_file(nets.prototxt(NET + end)), Options(phase="train")
    root = read_prototxt(file, "NetParameter")
    before, options = (
        text(root),
        replace(options, trainable_norm=True, init_missing=True),
    )
    net = build_net(root, file, options, built_in().traits)
    sources = Sources(net, SavedWeights(net, None), options, built_in())
    assert compile_net(sources, scored=True).initialized
    assert text(root) == before and not sources.weights.blobs
