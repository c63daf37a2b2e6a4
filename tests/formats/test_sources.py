"""Other forms of the same files give the same model."""

import io

import h5py
import numpy as np
import pytest
import torch

import caffe2torch
from caffe2torch.formats.escapes import unescaped
from support import DEMO
from support.nets import conv, declare, layer


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"a\?\55\0\x2d\n", "a?-\0-\n"),
        (r"\U0001F600\ud83d\ude00\u00e9\303\251é", "😀😀ééé"),
        (r"\\55\1234\'", "\\55S4'"),
        (r"C:\Users\me\xyz\u", r"C:\Users\me\xyz\u"),
    ],
)
def test_escapes(written, meant):
    assert unescaped(written) == meant.encode()


@pytest.mark.parametrize("form", [bytes, bytearray, io.BytesIO])
def test_content_in_place_of_paths(form):
    found = caffe2torch.load(*(form(path.read_bytes()) for path in DEMO))
    torch.testing.assert_close(found.state_dict(), caffe2torch.load(*DEMO).state_dict())


def test_open_files(tmp_path):
    with DEMO[0].open() as net, DEMO[1].open("rb") as weights:
        assert (caffe2torch.convert(net, weights, tmp_path / "m") / "model.py").exists()
        with pytest.raises(caffe2torch.ConversionError, match="read to its end"):
            caffe2torch.load(net, weights)
    with pytest.raises(caffe2torch.ConversionError, match="Give a path, bytes"):
        caffe2torch.load(3)


def test_hdf5_layers_with_slashes(nets):
    text = declare("x", 1, 1, 1, 1) + conv("a", "x", 1) + conv("a/b/c", "a", 1)
    with h5py.File(weights := io.BytesIO(), "w") as file:
        for name, factor in ("a", 2), ("a/b/c", 3):
            file[f"data/{name}/0"] = np.full((1, 1, 1, 1), factor, "f4")
            file[f"data/{name}/1"] = np.ones(1, "f4")
        file["data/a/b/loop"] = file["data/a"]
    model = caffe2torch.load(nets.prototxt(text), weights.getvalue())
    assert model(torch.ones(1, 1, 1, 1)).item() == 10


def test_an_input_without_a_shape_gives_way_to_a_layer(nets):
    made = layer("Input", "x", fields="input_param { shape { dim: [1, 2, 3, 3] } }")
    model = nets.load('input: "x"\n' + made + conv("y", "x", 1))
    assert model.input_names == ("x",)
    assert model(torch.ones(1, 2, 3, 3)).shape == (1, 1, 3, 3)
