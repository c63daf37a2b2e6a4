"""`caffe2torch export`."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import caffe2torch
from caffe2torch.commands.export.agreement import Original
from caffe2torch.model.converted import load_model
from support import DEMO, FIXTURES, ROOT, run_cli
from support.cases import Case
from support.exporting import (
    PYRAMID,
    assert_onnx_matches,
    export_case,
    open_onnx,
    run_onnx,
    sharing_registry,
)
from support.nets import conv, declare, layer

SMALL = declare("data", 1, 3, 8, 10) + conv("y", "data", 2, 3)


@pytest.fixture(autouse=True)
def _quick():
    with sharing_registry():
        yield


def exported(folder, *flags):
    result = run_cli("export", folder, path := folder / "out.onnx", *flags)
    assert result.exit_code == 0, result.output
    return path, result.output


def shapes(path):
    return {x.name: x.shape for x in open_onnx(path).get_inputs()}


def assert_same(folder, path, *shape):
    x = np.float32(np.random.RandomState(5).uniform(-1, 1, shape))
    expected = load_model(folder)(torch.tensor(x)).detach()
    np.testing.assert_allclose(run_onnx(path, {"data": x})[0], expected, 0, 1e-4)


def edit_result(folder, expression):
    path = folder / "model.py"
    head, _, tail = path.read_text().rpartition("return output")
    path.write_text(f"{head}return {expression}{tail}")


@pytest.mark.parametrize(
    "name",
    [
        "bvlc_graph_names_quotes_unicode",
        "bvlc_lstm_static",
        "xilinx_deephi_resize_nearest",
        "bvlc_pooling_ave_pad_overhang",
        "faster_rcnn_python_proposal_scales",
        "faster_rcnn_roi_pooling_edges",
        "refinedet_detection_output_cascade",
    ],
)
def test_a_sample_of_cases_gives_caffes_values(name, tmp_path):
    case = Case(FIXTURES / "cases" / name)
    assert_onnx_matches(case, export_case(case, tmp_path)[0])


def test_the_demo_has_a_free_batch_and_its_preprocessing(tmp_path):
    folder = caffe2torch.convert(*DEMO, tmp_path / "demo", mean=(104, 117, 124))
    path = caffe2torch.export(folder, tmp_path / "demo.onnx")
    assert shapes(path) == {"data": ["batch", 3, 97, 97]}
    assert_same(folder, path, 3, 3, 97, 97)
    session = open_onnx(path)
    assert [x.name for x in session.get_outputs()] == ["prob"]
    steps = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    assert (steps["mean"], steps["rgb"]) == ([104, 117, 124], False)
    for private in (tmp_path, ROOT):
        assert bytes(private) not in path.read_bytes()


@pytest.mark.parametrize("flags", [(), ("--optimize",)])
def test_an_any_size_pyramid_is_right_at_other_sizes(nets, flags):
    folder = nets.convert(PYRAMID, any_size=True)
    path, _ = exported(folder, *flags)
    assert shapes(path) == {"data": ["batch", 4, "height", "width"]}
    assert_same(folder, path, 3, 4, 35, 23)
    assert (b"Resize" in path.read_bytes()) == (not flags)


def test_plain_torch_export_of_any_size_is_right_at_other_sizes(nets):
    model, auto = nets.load(PYRAMID, any_size=True), torch.export.Dim.AUTO
    program = torch.export.export(
        model, (torch.ones(1, 4, 9, 12),), dynamic_shapes=({2: auto, 3: auto},)
    )
    x = torch.randn(1, 4, 35, 23)
    torch.testing.assert_close(program.module()(x), model(x))


def test_edits_go_into_the_file(nets):
    folder = nets.convert(SMALL)
    edit_result(folder, "output.flip(1) + 2")
    assert_same(folder, exported(folder)[0], 2, 3, 5, 7)
    with pytest.raises(caffe2torch.ConversionError, match="lose your edits"):
        caffe2torch.export(folder, folder / "other.onnx", optimize=True)


def test_a_size_that_tracing_gets_wrong_is_fixed(nets):
    folder = nets.convert(SMALL)
    edit_result(folder, "output if data.shape[2] < 900 else -output")
    path, said = exported(folder)
    assert shapes(path) == {"data": ["batch", 3, 8, 10]}
    assert "Fixed in the file: height, width" in said


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ("output + torch.onnx.is_in_onnx_export()", "'y' is off by"),
        ("F.dropout(output)", "random numbers"),
        ("output if output.sum() > 0 else -output", "does not export"),
        ("output[7]", "Repair model.py"),
    ],
)
def test_nothing_is_written_unless_it_agrees(nets, edit, cause):
    folder = nets.convert(SMALL)
    edit_result(folder, edit.replace("F.", "torch.nn.functional."))
    result = run_cli("export", folder, folder / "out.onnx", "--static")
    assert result.exit_code == 1 and cause in result.output
    assert not (folder / "out.onnx").exists()


def test_a_tipped_tie_passes_but_a_wrong_answer_does_not():
    class Sign(torch.nn.Module):
        def forward(self, x):
            return (x > 0.5).float()

    inputs = {"x": np.linspace(0, 1, 101, dtype=np.float32)}
    original = Original(Sign(), ["y"], ())
    expected = original(inputs)
    tipped = {"y": np.float32(inputs["x"] >= 0.5)}
    assert not original.objection(inputs, expected, tipped)
    assert original.objection(inputs, expected, {"y": np.float32(inputs["x"] > 0.45)})


def test_an_input_that_is_changed_in_place_keeps_its_name(nets):
    folder = nets.convert(
        declare("data", 2, 3) + layer("TanH", "t", "data", top="data")
    )
    session = open_onnx(exported(folder, "--static")[0])
    assert [(x.name, x.shape) for x in session.get_inputs()] == [("data", [2, 3])]
    assert [x.name for x in session.get_outputs()] == ["data_out"]


def test_a_caffemodel_holds_the_edited_weights(nets, tmp_path):
    folder, path = nets.convert(SMALL), tmp_path / "tuned.caffemodel"
    state = {k: 2 * x for k, x in load_file(folder / "weights.safetensors").items()}
    save_file(state, folder / "weights.safetensors")
    caffe2torch.export(folder, path)
    again = caffe2torch.load(nets.prototxt(SMALL), path)
    torch.testing.assert_close(dict(again.state_dict()), state)


def test_only_its_own_files_are_replaced(nets, tmp_path):
    folder, path = nets.convert(SMALL), tmp_path / "mine.caffemodel"
    path.write_bytes(b"mine")
    assert "--force" in run_cli("export", folder, path).output
    assert path.read_bytes() == b"mine"
    assert run_cli("export", folder, path, "--force").exit_code == 0
    assert run_cli("export", folder, path).exit_code == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["out.pt"], ".onnx or .caffemodel"),
        (["out.caffemodel", "--optimize"], "for ONNX"),
        (["out.onnx", "--inputs", DEMO[0]], "an npz file"),
    ],
)
def test_mistakes(nets, words, cause):
    folder = nets.convert(SMALL)
    result = run_cli("export", folder, folder / words[0], *words[1:])
    assert result.exit_code == 1 and cause in result.output


def test_a_tiny_eps_is_kept(nets):
    text = declare("data", 1, 3, 4, 4)
    folder = nets.convert(
        text
        + layer("Normalize", "y", "data", fields="norm_param { across_spatial: false }")
    )
    zeros = np.zeros((1, 3, 4, 4), np.float32)
    np.testing.assert_array_equal(
        run_onnx(exported(folder)[0], {"data": zeros})[0], zeros
    )


def test_inputs_that_prove_nothing_are_refused(nets, tmp_path):
    folder, inputs = nets.convert(SMALL), {"data": np.full((1, 3, 8, 8), np.nan)}
    with pytest.raises(caffe2torch.ConversionError, match="NaN"):
        caffe2torch.export(folder, tmp_path / "out.onnx", inputs=inputs)
