"""Compares random nets of stock layers with a live Caffe.

    PYTHONPATH=tests python tests/live/sweep.py PYCAFFE_PYTHON [--nets 300] [--seed 0]

Each net is converted once and run at two sizes. The model's outputs and input gradient,
the reference's outputs, and refusals are all held to Caffe's.
"""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from random_nets import random_net

import caffe2torch
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.options import Options
from support.nets import Nets
from support.parity import net_text, reference_blobs


def write_trials(nets, rng):
    """One net at its declared size and at another: `verdict`'s arguments."""
    layers, shapes, outputs = random_net(nets, rng)
    layers += "force_backward: true\n"
    try:
        files = nets.files(net_text(layers, shapes), outputs=outputs)
    except caffe2torch.ConversionError:
        files = (nets.prototxt(net_text(layers, shapes)), None)
    batch, channels, *size = shapes["x"]
    other = {"x": (batch + 1, channels, *(n + rng.randint(-1, 4) for n in size))}
    for number, sizes in enumerate([shapes, other][: 1 + (len(shapes) == 1)]):
        prototxt = nets.folder / "trials" / f"{files[0].stem}_{number}.prototxt"
        prototxt.write_text(net_text(layers, sizes))
        if files[1]:
            shutil.copy(files[1], prototxt.with_suffix(".caffemodel"))
        values = np.random.RandomState(number)
        inputs = {
            name: np.float32(values.randint(2, size=s)) for name, s in sizes.items()
        }
        inputs["x"] = np.float32(values.uniform(-2, 2, sizes["x"]))
        np.savez(prototxt.with_suffix(".in.npz"), **inputs)
        if files[1] or not number:
            yield prototxt, files, inputs, outputs


def agrees(found, expected):
    margin = 1e-4 * max(np.abs(expected).max(), 1e-2)
    return found.shape == expected.shape and np.allclose(found, expected, 0, margin)


def verdict(prototxt, files, inputs, outputs):
    """What happened. A finding starts with "!"."""
    recorded = prototxt.with_suffix(".out.npz")
    truth = dict(np.load(recorded)) if recorded.exists() else None
    try:
        done = prepare(prototxt, files[1], Options(outputs=outputs, init_missing=True))
    except caffe2torch.ConversionError as error:
        if truth is None or any(not blob.size for blob in truth.values()):
            return "both refuse"
        return f"! refused: {error}"
    if truth is None:
        log = prototxt.with_suffix(".log").read_text()
        return f"only Caffe refuses: {re.findall(r'] (.*)', log)[:1]}"
    if not all((np.abs(blob) < 1e30).all() for blob in truth.values()):
        return "not finite in Caffe"
    for name, value in reference_blobs(done, inputs).items():
        if name in outputs and not agrees(value, truth[name]):
            return f"! the reference differs at {name}"
    model = caffe2torch.load(*files, outputs=outputs)
    tensors = {n: torch.tensor(x, requires_grad=n == "x") for n, x in inputs.items()}
    try:
        found = model(*(tensors[name] for name in model.input_names))
    except (RuntimeError, ValueError) as error:
        if "Kernel size can't be greater" in str(error):
            return "a stock convolution stops at a map smaller than its kernel"
        return f"! the model stops: {error}"
    found = found if isinstance(found, dict) else {model.output_names[0]: found}
    for name, value in found.items():
        if not agrees(value.detach().numpy(), truth[name]):
            return f"! the model differs at {name}"
    if "gradient" not in truth:
        return "values match"
    sum(
        (y * torch.tensor(truth[f"seed/{n}"])).sum() for n, y in found.items()
    ).backward()
    if not agrees(tensors["x"].grad.numpy(), truth["gradient"]):
        return "! the gradient differs"
    return "values and gradient match"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python that can import caffe")
    parser.add_argument("--nets", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, counts = random.Random(args.seed), Counter()
    with tempfile.TemporaryDirectory() as folder:
        nets = Nets(Path(folder))
        (nets.folder / "trials").mkdir()
        trials = [one for _ in range(args.nets) for one in write_trials(nets, rng)]
        script = Path(__file__).with_name("run_caffe.py")
        quiet = {**os.environ, "GLOG_minloglevel": "2", "OMP_NUM_THREADS": "1"}
        subprocess.run(
            [args.python, script, nets.folder / "trials"], env=quiet, check=True
        )
        for prototxt, *trial in trials:
            outcome = verdict(prototxt, *trial)
            if outcome.startswith("!"):
                print(prototxt.stem, outcome, prototxt.read_text(), sep="\n")
            counts["findings" if outcome.startswith("!") else outcome] += 1
    for outcome, count in counts.most_common():
        print(count, outcome)
    return bool(counts["findings"])


if __name__ == "__main__":
    sys.exit(main())
