import json
from itertools import pairwise

import numpy as np
import pytest

from support import DEMO, run_cli, run_python
from support.nets import conv, declare, layer, write_caffemodel

DATA = declare("data", 2, 4, 8, 6)


def report(*args):
    done = run_cli("inspect", *args, "--json")
    assert done.exit_code == 0, done.output
    return json.loads(done.output)


def test_shapes_and_costs(nets):
    shared = 'param { name: "w" } param { name: "b" }'
    up = "convolution_param { num_output: 5 kernel_size: 2 stride: 2 bias_term: false }"
    found = report(
        nets.prototxt(
            DATA
            + conv("a", "data", 4, 3, "group: 2", shared)
            + conv("b", "a", 4, 3, "group: 2", shared)
            + layer("Deconvolution", "up", "b", fields=up)
            + layer(
                "InnerProduct",
                "fc",
                "up",
                fields="inner_product_param { num_output: 7 }",
            )
        )
    )
    positions = 2 * 8 * 6
    assert [(r["parameters"], r["multiply_adds"]) for r in found["layers"][1:]] == [
        (76, positions * 72),
        (0, positions * 72),
        (80, positions * 80),
        (7 * 960 + 7, 2 * 7 * 960),
    ]
    assert found["layers"][3]["tops"] == {"up": [2, 5, 16, 12]}
    assert found["outputs"] == {"fc": [2, 7]} and found["converts"]


def test_one_run_lists_everything_in_the_way(nets):
    text = (
        DATA
        + conv("typo", "data", 4, extra="strid: 1")
        + conv("mismatch", "typo", 4)
        + conv("padded", "mismatch", 4).replace("pad: 0", "pad: 2")
        + layer("Crop", "crop", "padded", "data")
        + layer("Strange", "strange", "crop")
        + conv("behind", "strange", 4, extra="dilatoin: 2")
        + layer("Stranger", "stranger", "behind")
    )
    saved = [("mismatch", [np.ones((9, 4, 1, 1)), np.ones(9)]), ("spare", [np.ones(1)])]
    files = nets.prototxt(text), write_caffemodel(nets.folder / "w.caffemodel", saved)
    found = report(*files)
    blamed = [obstacle["layer"] for obstacle in found["obstacles"]]
    assert blamed == ["typo", "mismatch", "crop", "strange", "behind", "stranger", None]
    assert not found["converts"] and found["dialect"]["name"] is None
    assert found["weights"]["missing"] == ["typo", "padded"]
    assert found["weights"]["unused"] == ["spare"]
    assert found["layers"][4]["tops"] == {"crop": [2, 4, 8, 6]}
    assert found["outputs"] == {"stranger": None}
    assert "7 things stand in the way" in run_cli("inspect", *files).output
    options = "--output", "padded", "--init-missing"
    assert len(report(*files, *options)["obstacles"]) == 2


def test_a_damaged_caffemodel_does_not_hide_the_net(tmp_path):
    (tmp_path / "cut.caffemodel").write_bytes(DEMO[1].read_bytes()[:999])
    found = report(DEMO[0], tmp_path / "cut.caffemodel")
    assert "cut.caffemodel" in found["obstacles"][0]["message"]
    assert found["multiply_adds"] == report(*DEMO)["multiply_adds"] > 0


@pytest.mark.parametrize("name", ["res{stage}_{n}", "Convolution{n}", "{n}"])
def test_a_long_net_is_shown_by_stage(nets, name):
    names = ["data", *(name.format(stage=n // 100, n=n) for n in range(500))]
    layers = (conv(top, bottom, 4) for bottom, top in pairwise(names))
    prototxt = nets.prototxt(DATA + "".join(layers))
    assert len(run_cli("inspect", prototxt).output.splitlines()) < 25
    assert len(run_cli("inspect", prototxt, "--layers").output.splitlines()) > 500
    assert sum(stage["parameters"] for stage in report(prototxt)["stages"]) == 500 * 20


def test_a_pipe_gets_plain_text(nets):
    text = 'name: "\\033[2J" ' + DATA + layer("\\033[1m", "\\033[0m\\n", "data")
    assert "\033" not in run_cli("inspect", nets.prototxt(text)).output
    assert "caffe2torch inspect" in run_cli("inspect", "--help").output


def test_inspect_does_not_import_torch():
    block = "import sys; sys.modules['torch'] = None"
    script = f"{block}; from caffe2torch.cli import main; main()"
    shown = run_python("-c", script, "inspect", *DEMO)
    assert "Nothing stands in the way of converting." in shown and "pspnet" in shown


@pytest.mark.parametrize("transpose", ["true", "false"])
def test_an_inner_products_macs_ignore_its_layout(nets, transpose):
    fields = f"inner_product_param {{ num_output: 7 transpose: {transpose} }}"
    path = nets.prototxt(
        declare("x", 1, 100) + layer("InnerProduct", "y", "x", fields=fields)
    )
    assert json.loads(run_cli("inspect", path, "--json").output)["multiply_adds"] == 700
