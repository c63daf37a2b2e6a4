"""Times one image through each way of running a net, side by side in one run.

Each row gives the best time, how many times faster that is than one torch call a layer,
and the error against the default model. A peer that cannot run the net, or is not
installed, says so. "Rewritten" has the rewrites of `export --optimize`.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import caffe2torch
from caffe2torch.compiler import passes
from caffe2torch.compiler.pipeline import compile_net, open_sources, prepare
from caffe2torch.model.loading import instantiate
from caffe2torch.options import Options

DEMO = Path(__file__).parents[1] / "fixtures/demo"
BASELINE = "one call a layer"
CAFFE = """
import caffe, numpy, sys
net = caffe.Net(sys.argv[1], caffe.TEST, weights=sys.argv[2])
x = numpy.load(sys.argv[3])
net.blobs[net.inputs[0]].reshape(*x.shape)
for _ in iter(sys.stdin.readline, ""):
    net.blobs[net.inputs[0]].data[...] = x
    net.forward()
    print("done", flush=True)
"""


def ours(files, x, compiled=False, **options):
    model = caffe2torch.load(*files, **options).to(x.device)
    if compiled:
        model = torch.compile(model, fullgraph=True, options={"cpp_wrapper": True})
    return lambda: _first(model(x)).cpu()


def one_call_a_layer(files, x):
    """As other converters give it, except that BatchNorm and Scale are one call."""
    with mock.patch.object(passes, "PASSES", [passes.Step(passes.fuse_norm_and_scale)]):
        return ours(files, x, flat=True)


def exported(files, x, scratch, optimize=False):
    """An ONNX file for this size, which suits the peers best."""
    path = scratch / f"model{optimize:d}.onnx"
    if not path.exists():
        sources = open_sources(*files, Options(optimize=optimize))
        model = instantiate(compile_net(sources, for_torch=False))
        with contextlib.redirect_stdout(io.StringIO()):
            torch.onnx.export(model, (x.cpu(),), path, input_names=["x"])
    return path


def onnxruntime(path, x):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Spinning threads would take the cores from whichever row is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, {"x": x.cpu().numpy()})[0]


def openvino(path, x):
    sys.modules["openvino_telemetry"] = None  # so that it reports to nobody
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # it would take bfloat16 where a CPU has it
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    model = openvino.Core().compile_model(path, "CPU", settings)
    return lambda: model(x.cpu().numpy(), share_outputs=True)[0]


def opencv(files, x):
    import cv2

    net = cv2.dnn.readNetFromCaffe(*map(str, files))

    def run():
        net.setInput(x.cpu().numpy())
        return net.forward()

    return run


def caffe(files, x, scratch, python, cleanup):
    np.save(scratch / "x.npy", x.cpu().numpy())
    process = subprocess.Popen(
        [python, "-c", CAFFE, *files, scratch / "x.npy"],
        env={**os.environ, "GLOG_minloglevel": "3"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
    )
    cleanup.enter_context(process)  # closing its input ends it

    def run():
        process.stdin.write(b"\n")
        if not process.stdout.readline():
            raise RuntimeError("Caffe stopped")

    return run


def _first(result):
    return next(iter(result.values())) if isinstance(result, dict) else result


@torch.no_grad()
def compare(files, args, scratch, cleanup):
    (declared,) = prepare(*files, Options()).tree.graph.inputs
    torch.manual_seed(0)
    x = (torch.rand(1, *declared.shape[1:]) * 255 - 128).to(args.device)
    makers = {
        BASELINE: lambda: one_call_a_layer(files, x),
        "default": lambda: ours(files, x),
        "optimized": lambda: ours(files, x, optimize=True),
        "default, compiled": lambda: ours(files, x, compiled=True),
        "optimized, compiled": lambda: ours(files, x, compiled=True, optimize=True),
        "onnxruntime": lambda: onnxruntime(exported(files, x, scratch), x),
        "onnxruntime, rewritten": lambda: onnxruntime(
            exported(files, x, scratch, optimize=True), x
        ),
        "OpenVINO": lambda: openvino(exported(files, x, scratch), x),
        "OpenCV 4": lambda: opencv(files, x),
        "stock Caffe": lambda: caffe(files, x, scratch, args.caffe_python, cleanup),
    }
    runs, results = {}, {}
    print(f"\n{files[0]}, {'x'.join(map(str, x.shape))}")
    for name, make in makers.items():
        if any(word in name for word in args.skip):
            continue
        try:
            run = make()
            results[name], runs[name] = run(), run
        except Exception as error:  # noqa: BLE001
            print(f"  {name:24}cannot run it ({type(error).__name__})")
    times = {name: [] for name in runs}
    for _ in range(args.rounds):  # in turn, so that a busy moment favours nobody
        for name, run in runs.items():
            run()  # the others have pushed its memory out
            until = time.perf_counter() + 0.3
            while (start := time.perf_counter()) < until:
                run()
                times[name].append(time.perf_counter() - start)
    expected = results["default"].numpy()
    for name, result in results.items():
        best = min(times[name])
        row = f"  {name:24}{best * 1e3:9.1f} ms{min(times[BASELINE]) / best:7.2f}x"
        if result is not None and np.shape(result) == expected.shape:
            error = np.abs(np.asarray(result) - expected).max()
            row += f"   error {error / np.abs(expected).max():.0e}"
        print(row, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    demo = [DEMO / "deploy.prototxt", DEMO / "weights.caffemodel"]
    parser.add_argument(
        "files", nargs="*", type=Path, default=demo, metavar="PROTOTXT CAFFEMODEL"
    )
    parser.add_argument("--caffe-python", help="a Python that has pycaffe")
    parser.add_argument("--device", default="cpu", help="for the torch rows")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--skip", action="append", default=[], help="rows to leave out")
    args = parser.parse_args()
    # As an option of `torch.compile`, this comes too late to freeze the weights.
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    if not args.caffe_python:
        args.skip.append("Caffe")
    for files in zip(args.files[::2], args.files[1::2], strict=True):
        with (
            tempfile.TemporaryDirectory() as scratch,
            contextlib.ExitStack() as cleanup,
        ):
            compare(files, args, Path(scratch), cleanup)
        torch.compiler.reset()


if __name__ == "__main__":
    main()
