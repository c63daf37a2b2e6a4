"""Runs each `*.prototxt` of a folder in pycaffe, for sweep.py. Works on Python 3.6."""

import os
import sys
from pathlib import Path

import caffe
import numpy as np
from caffe.proto.caffe_pb2 import NetParameter


def save(prototxt, values):
    """All or nothing, since Caffe can crash at any time once it has overrun a blob."""
    draft = prototxt.with_suffix(".draft.npz")
    np.savez(str(draft), **values)
    draft.replace(prototxt.with_suffix(".out.npz"))


def record(prototxt):
    net = caffe.Net(str(prototxt), caffe.TEST)
    weights = prototxt.with_suffix(".caffemodel")
    if weights.exists():
        for layer in NetParameter.FromString(weights.read_bytes()).layer:
            for blob, saved in zip(net.params.get(layer.name, []), layer.blobs):  # noqa: B905
                assert len(saved.data) == 1 or list(saved.shape.dim) == list(blob.shape)
                blob.data[...] = np.reshape(saved.data, blob.data.shape)
    for name, value in np.load(str(prototxt.with_suffix(".in.npz"))).items():
        net.blobs[name].data[...] = value
    net.forward()
    values = {name: blob.data.copy() for name, blob in net.blobs.items()}
    save(prototxt, values)  # now, since some layers abort in their backward pass
    for name in net.outputs:
        seed = np.random.RandomState(0).uniform(-1, 1, values[name].shape)
        net.blobs[name].diff[...] = values["seed/" + name] = np.float32(seed)
    net.backward()
    save(prototxt, dict(values, gradient=net.blobs["x"].diff))


for prototxt in Path(sys.argv[1]).glob("*.prototxt"):
    # Caffe refuses a net by aborting, so each gets a child of its own.
    if os.fork() == 0:
        with prototxt.with_suffix(".log").open("w") as log:
            os.dup2(log.fileno(), 2)
            record(prototxt)
        os._exit(0)
    os.wait()
