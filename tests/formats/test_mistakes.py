"""Mistakes with files: each gets its cause and remedy, and nothing is written."""

import bz2
import gzip
import lzma
import os
import pickle
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import caffe2torch
from caffe2torch.formats import caffemodel, prototxt
from caffe2torch.formats.schema import message_class
from support import DEMO, FIXTURES, run_cli
from support.nets import conv, declare, layer, write_caffemodel

DATA = declare("data", 1, 3, 5, 4)
TINY = DATA + conv("conv", "data", 2)
BLOBS = [np.ones((2, 3, 1, 1)), np.ones(2)]
HDF5 = FIXTURES / "cases/hdf5_shared_params"


def serialized(name, **fields):
    return message_class(name)(**fields).SerializeToString()


@pytest.fixture
def refusal(tmp_path):
    """What `convert` says of these files, each given as a path or as its content."""

    def refuse(*files, options=()):
        paths = list(files)
        for index, file in enumerate(files):
            if not isinstance(file, Path):
                paths[index] = tmp_path / ("first", "second")[index]
                paths[index].write_bytes(
                    file.encode() if isinstance(file, str) else file
                )
        before = set(tmp_path.iterdir())
        result = run_cli("convert", *paths, *options, "-o", tmp_path / "new/out")
        assert result.exit_code == 1, result.output
        assert set(tmp_path.iterdir()) == before
        return result.output

    return refuse


def assert_says(message, *words):
    assert all(word in message for word in words), message


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", ["is empty"]),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", ["lfs pull"]),
        (b"\n\n<!DOCTYPE html><html>layer {", ["web page", "Raw"]),
        (b"\xef\xbb\xbf<HTML><head>", ["web page"]),
        (gzip.compress(b"x"), ["gzip archive", "Unpack"]),
        (bz2.compress(b"x"), ["bzip2 archive"]),
        (lzma.compress(b"x"), ["xz archive"]),
        (pickle.dumps({}), ["pickle"]),
        (TINY.encode("utf-16"), ["UTF-16", "UTF-8"]),
        (TINY.encode("utf-16-be"), ["UTF-16"]),
        (b'# SGD\nnet: "train.prototxt"\nbase_lr: 0.1\n', ["is a solver,"]),
        (serialized("SolverState", iter=9, learned_net="a"), ["solverstate"]),
        (serialized("BlobProto", num=1, channels=1, data=[1]), ["mean file"]),
        (serialized("BlobProto", shape={"dim": [1]}, data=[1]), ["mean file"]),
        (bytes(100), ["binary data"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_another_kind_of_file_is_named(refusal, position, content, words):
    files = list(DEMO)
    files[position] = content
    assert_says(refusal(*files), ("first", "second")[position], *words)


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_of_the_model_is_named(refusal, tmp_path, kind):
    archive = Path(shutil.make_archive(tmp_path / "model", kind, DEMO[0].parent))
    assert f"a {kind} archive" in refusal(DEMO[0], archive)


def test_files_in_each_others_place(refusal):
    assert "swapped" in refusal(*reversed(DEMO))
    assert "is a prototxt" in refusal(DEMO[0], DEMO[0])
    assert "is a caffemodel" in refusal(DEMO[1], DEMO[1])
    assert "'404: Not Found'" in refusal(DEMO[0], "404: Not Found\n")


def test_a_folder_or_a_pipe_is_refused_without_waiting(refusal, tmp_path):
    assert "is a folder" in refusal(DEMO[0], tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert "is a pipe" in refusal(tmp_path / "pipe")


def test_weights_that_are_cut_anywhere_are_refused(nets, tmp_path):
    net = nets.prototxt(TINY + conv("last", "conv", 2))
    saved = [("conv", BLOBS), ("last", [np.ones((2, 2, 1, 1)), np.ones(2)])]
    whole = write_caffemodel(tmp_path / "whole", saved).read_bytes()
    first = len(write_caffemodel(tmp_path / "part", saved[:1]).read_bytes())
    for size in range(2, len(whole)):
        cut = tmp_path / str(size)
        cut.write_bytes(whole[:size])
        with pytest.raises(caffe2torch.ConversionError) as caught:
            caffe2torch.load(net, cut)
        # A file that ends with a layer is whole, as a backbone's is.
        assert ("truncated" in str(caught.value)) == (size != first)
        assert ("'conv'" in str(caught.value)) == (size >= first)


def test_hdf5_faults(refusal, tmp_path, monkeypatch):
    net, weights = HDF5 / "net.prototxt", HDF5 / "weights.caffemodel.h5"
    assert "truncated" in refusal(net, weights.read_bytes()[:3000])
    with h5py.File(tmp_path / "state.h5", "w") as file:
        file.create_group("history")
    assert "solverstate" in refusal(net, tmp_path / "state.h5")
    with h5py.File(tmp_path / "linked.h5", "w") as file:
        file["data"] = h5py.ExternalLink(weights, "data")
    assert "holds Caffe's weights" in refusal(net, tmp_path / "linked.h5")
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("data/conv/0", (2**40,), "f4", chunks=(16,))
    assert "limit" in refusal(net, tmp_path / "huge.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "pip install h5py" in refusal(net, weights)


def pooling(fields):
    return DATA + layer("Pooling", "p", "data", fields=f"pooling_param {{\n{fields} }}")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (pooling("kernel_size: 2 strid: 2"), ["line 3", "'strid'", "'stride'"]),
        (pooling("kernel_sise: 2"), ["line 3", "'kernel_size'"]),
        (pooling("pool: AVG"), ["line 3", "'AVE'"]),
        (pooling('pool: "MAX"'), ["line 3", "Remove the quotes"]),
        (pooling("stride: 1.5"), ["line 3", "whole number", "'stride'"]),
        (pooling("stride: 99999999999"), ["line 3", "limits"]),
        (pooling("pool: MAX pool: AVE"), ["already set on line 3"]),
        (DATA + "layer { type: INNER_PRODUCT }", ["line 2", '"InnerProduct"']),
        (DATA + 'layers { type: "ReLU" }', ["line 2", "belong to `layer`"]),
        (DATA + 'layers { type: RELUU bottom: "data" top: "y" }', ["'ReLU'"]),
        (TINY + "layers { type: RELU }", ["mixes", "line 2", "line 3"]),
        (TINY[:-2] + "\n" + conv("next", "conv", 2), ["line 2", "never closed"]),
        (TINY + "}", ["line 3", "closes nothing"]),
        (TINY + 'top: "y"', ["line 3", "inside a layer"]),
        (TINY + 'layer { name: "y }', ["line 3", "closing quote"]),
        (TINY + "layr {}", ["line 3", "'layer'"]),
        (TINY + 'layer { type: "ReLU" bottom: "conv" topp: "y" }', ["'top'"]),
        (TINY + layer("Foo", "a", "conv") + layer("Bar", "b", "a"), ["Foo", "Bar"]),
        (TINY + layer("ReLU", "y", "cnov"), ["line 3", "'cnov'", "'conv'"]),
        (TINY + layer("Eltwise", "y", "conv", "data"), ["1x2x5x4", "1x3x5x4"]),
        (TINY + conv("y", "conv", 1, fields="include {} exclude {}"), ["both"]),
        (TINY + conv("y", "conv", 1, fields="include { fase: TEST }"), ["'phase'"]),
        (TINY + conv("y", "conv", 1, fields="blobs { data: [1, 2] }"), ["fill"]),
        (pooling("stride: ${STEP}"), ["line 3", "${STEP}", "template"]),
        (pooling("stride: {height}"), ["line 3", "{height}", "template"]),
        (TINY + "${MORE_LAYERS}", ["line 3", "template"]),
        ('input: "x" input_shape { {dims} }', ["{dims}", "template"]),
        ("# nothing\n", ["no layers"]),
        ("layer { " + "a { " * 10**5, ["32 deep", "limit"]),
        (declare("x", 2**20, 2**20), ["1048576x1048576", "limit"]),
        (declare("x", *[1] * 33), ["32 axes", "limit"]),
        (DATA + conv("y", "data", 2**31), ["2147483648x3x1x1", "limit"]),
        (DATA + conv("y", "data", 2**29), ["536870912x3x1x1", "fillers", "limit"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_fault_in_the_text_is_located(refusal, text, words):
    assert_says(refusal(text, options=["--init-missing"]), "first", *words)


def test_limits_on_size(refusal, tmp_path, monkeypatch):
    large = tmp_path / "large"
    large.write_text(TINY + " " * 5000)
    os.truncate(large, prototxt.MAX_BYTES + 1)
    assert "32 MiB, the limit" in refusal(large)
    monkeypatch.setattr(caffemodel, "MAX_LAYERS", 1)
    assert "1 layers, the limit" in refusal(TINY)
    monkeypatch.setattr(prototxt, "MAX_VALUES", 5)
    assert "5 values, the limit" in refusal(TINY)


def test_missing_weights_list_both_sides_and_a_match(refusal, tmp_path):
    saved = [("other", [np.ones(7)]), ("conv_old", [BLOBS[0], np.ones((1, 1, 1, 2))])]
    assert_says(
        refusal(TINY, write_caffemodel(tmp_path / "w", saved)),
        "these layers: 'conv'.",
        "lacks: 'other', 'conv_old'",
        "'conv' has the shapes of the saved 'conv_old'",
    )


def test_a_repeated_name_with_weights_is_explained(refusal, tmp_path):
    second = conv("conv", "conv", 3).replace('top: "conv"', 'top: "y"')
    blobs = [np.ones((3, 3, 1, 1)), np.ones(3)]
    weights = write_caffemodel(tmp_path / "w", [("conv", blobs)] * 2)
    assert "repeats a name" in refusal(DATA + conv("conv", "data", 3) + second, weights)
    assert "name is repeated" in refusal(TINY + second, weights)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("index", range(3))
def test_weights_that_are_not_finite_are_refused(refusal, nets, tmp_path, value, index):
    net = nets.prototxt(declare("x", 1, 40, 2, 2) + layer("BatchNorm", "norm", "x"))
    blobs = [np.ones(40), np.ones(40), np.ones(1)]
    blobs[index][-1] = value
    weights = write_caffemodel(tmp_path / "w", [("norm", blobs)])
    assert_says(refusal(net, weights), "'norm'", "NaN or infinite")
    with pytest.raises(caffe2torch.ConversionError, match="NaN or infinite"):
        caffe2torch.load(net, weights)


def test_a_name_cannot_drive_the_terminal(refusal):
    message = refusal(DATA + layer(r"Odd\033[2J", r"a\n\033]0;", "data"))
    assert "\x1b" not in message and r"\x1b[2J" in message
