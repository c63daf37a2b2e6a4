"""Time `export --optimize` against the plain export, in onnxruntime on one thread.

    python benchmarks/onnx_files.py PROTOTXT CAFFEMODEL [PROTOTXT CAFFEMODEL ...]

The two files take turns, and the least CPU time of each counts.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import caffe2torch

SECONDS, LEAST_ROUNDS = 3, 3


def session_of(folder, optimize):
    path = folder / f"{optimize}.onnx"
    caffe2torch.export(folder, path, optimize=optimize, static=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def least_times(sessions):
    random = np.random.RandomState(0)
    inputs = {
        x.name: np.float32(random.uniform(-128, 127, x.shape))
        for x in sessions[0].get_inputs()
    }
    rounds = []
    while len(rounds) < LEAST_ROUNDS or np.sum(rounds) < SECONDS:
        rounds.append([])
        for session in sessions:
            start = time.process_time()
            session.run(None, inputs)
            rounds[-1].append(time.process_time() - start)
    return np.min(rounds, axis=0)


for prototxt, weights in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    with tempfile.TemporaryDirectory() as scratch:
        folder = caffe2torch.convert(prototxt, weights, Path(scratch, "model"))
        plain, optimized = least_times([session_of(folder, x) for x in (False, True)])
    print(
        f"{prototxt}: {plain * 1e3:.1f} ms plain, {optimized * 1e3:.1f} ms optimized, "
        f"{plain / optimized:.2f}x",
        flush=True,
    )
