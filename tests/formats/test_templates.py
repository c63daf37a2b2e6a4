"""Placeholders, and the values that `--define` gives them."""

import json

import pytest
from click.testing import CliRunner

import caffe2torch
from caffe2torch.cli import main
from caffe2torch.formats.templates import filled, placeholders
from support.nets import conv, declare

TEMPLATE = "# not $THIS\n" + declare("x", 1, 3, 4, 4) + conv("fc_${EXP}", "x", "$N$")


@pytest.mark.parametrize(
    "spelling",
    ["$W", "$W$", "${W}", "$(W)", "{W}", "{{ W }}", "%(W)d", "@W@", "<W>"],
)
def test_each_spelling_is_filled(spelling):
    text = f"a {{ b: {spelling} c: $WIDE }}"
    assert placeholders(text) == ["W", "WIDE"]
    assert filled(text, {"W": 0.5}) == "a { b: 0.5 c: $WIDE }"


def test_braces_doubled_for_str_format_are_halved():
    assert filled("a {{ b {{ c:{n}}}}}", {"n": 1}) == "a { b { c:1}}"
    assert filled("a { b { c: $n }} # {{", {"n": 1}) == "a { b { c: 1 }} # {{"


def test_the_refusal_lists_what_is_missing(nets):
    assert "for each of these: EXP, N." in nets.refusal(TEMPLATE)
    assert "for each of these: N." in nets.refusal(TEMPLATE, defines={"EXP": "voc"})


@pytest.mark.parametrize("defines", [["N=2"], {"$N": 2}, {"N": None}, {"N": "2\n"}])
def test_bad_defines_are_refused(nets, defines):
    assert "placeholder" not in nets.refusal(TEMPLATE, defines=defines)


def test_a_folder_remembers_its_defines(nets, tmp_path):
    files = [str(x) for x in nets.files(TEMPLATE, defines={"EXP": "voc", "N": 2})]
    out = tmp_path / "out"
    flags = ["--define", "EXP=voc", "--define", "N=2", "--define", "M=1"]
    result = CliRunner().invoke(main, ["convert", *files, "-o", str(out), *flags])
    assert result.exit_code == 0 and "--define 'M'" in result.output
    manifest = json.loads((out / "manifest.json").read_text())
    assert manifest["options"]["defines"] == {"EXP": "voc", "M": "1", "N": "2"}
    assert "fc_voc" in manifest["layers"]
    assert CliRunner().invoke(main, ["inspect", str(out)]).exit_code == 0


def test_a_solver_is_filled_too(nets):
    loss = (
        'layer { name: "l" type: "Reduction" bottom: "fc_a" top: "l" loss_weight: 1 }'
    )
    net = nets.prototxt(TEMPLATE + loss)
    solver = nets.prototxt('net: "$NET" base_lr: $RATE lr_policy: "fixed"')
    defines = {"NET": net.name, "RATE": 0.25, "EXP": "a", "N": 2}
    made = caffe2torch.load_solver(solver, defines=defines)
    assert made.optimizer.param_groups[0]["lr"] == 0.25
