from safetensors.numpy import load_file, save_file

import caffe2torch
from support import DEMO, run_cli


def test_demo_agrees_and_the_source_of_truth_is_named():
    result = run_cli("verify", *DEMO)
    assert result.exit_code == 0
    assert "NumPy reference" in result.output
    assert "conv4_3_pool2_interp" in result.output


def test_one_changed_weight_is_traced_to_its_layer(tmp_path):
    folder = caffe2torch.convert(*DEMO, tmp_path / "demo")
    weights = load_file(folder / "weights.safetensors")
    weights["conv3.1.conv3x3.conv.weight"][0, 1, 1, 1] += 0.05
    save_file(weights, folder / "weights.safetensors")
    result = run_cli("verify", *DEMO, "--model", folder)
    assert result.exit_code == 1
    assert "First difference: conv3_2_3x3 (Convolution)" in result.output
