"""Runs each `*.prototxt` of a folder in pycaffe, for sweep.py. Works on Python 3.6."""

import os
import sys
from pathlib import Path

import caffe
import numpy as np


def record(prototxt):
    net = caffe.Net(str(prototxt), caffe.TEST)
    weights = prototxt.with_suffix(".caffemodel")
    if weights.exists():
        net.copy_from(str(weights))
    for name, value in np.load(str(prototxt.with_suffix(".in.npz"))).items():
        net.blobs[name].data[...] = value
    net.forward()
    values = {name: blob.data.copy() for name, blob in net.blobs.items()}
    path = str(prototxt.with_suffix(".out.npz"))
    np.savez(path, **values)  # now, since some layers abort in their backward pass
    for name in net.outputs:
        seed = np.random.RandomState(0).uniform(-1, 1, values[name].shape)
        net.blobs[name].diff[...] = values["seed/" + name] = np.float32(seed)
    net.backward()
    np.savez(path, gradient=net.blobs["x"].diff, **values)


for prototxt in Path(sys.argv[1]).glob("*.prototxt"):
    # Caffe refuses a net by aborting, so each gets a child of its own.
    if os.fork() == 0:
        with prototxt.with_suffix(".log").open("w") as log:
            os.dup2(log.fileno(), 2)
            record(prototxt)
        os._exit(0)
    os.wait()
