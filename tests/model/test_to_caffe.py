"""Each weight's way back to its blob."""

import numpy as np
import pytest

import caffe2torch
from caffe2torch.compiler.emit.weights_file import state_arrays
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.model.to_caffe import write_caffemodel
from caffe2torch.options import Options
from support.nets import conv, declare, layer

NORM = layer("BatchNorm", "n", "c") + layer(
    "Scale", "y", "n", fields="scale_param { bias_term: true }"
)
NET = declare("data", 1, 3, 4, 4) + conv("c", "data", 4, 3) + NORM


def edited(done):
    return {key: x * 1.5 + 0.25 for key, x in state_arrays(done.tree).items()}


@pytest.mark.parametrize("phase", ["test", "train"])
def test_edited_weights_come_back(nets, phase):
    (prototxt, weights), path = nets.files(NET), nets.folder / "new.caffemodel"
    done = prepare(prototxt, weights, Options(phase=phase))
    write_caffemodel(done, edited(done), path)
    again = state_arrays(prepare(prototxt, path, Options(phase=phase)).tree)
    for key, values in edited(done).items():
        np.testing.assert_allclose(again[key], values, 1e-6)


def test_a_weight_without_a_way_back_is_an_error(nets):
    done, path = prepare(*nets.files(NET), Options(optimize=True)), nets.folder / "new"
    with pytest.raises(caffe2torch.ConversionError, match="no blob that could hold"):
        write_caffemodel(done, edited(done), path)
    assert not path.exists()
