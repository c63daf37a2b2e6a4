"""Times each command on each net, from the start of a fresh process to its end.

The first rows are floors: no conversion can beat importing NumPy and copying the
caffemodel, and nothing that runs a model can beat importing torch.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DEMO = Path(__file__).parents[1] / "fixtures/demo"
COPY = "import numpy, shutil, sys; shutil.copyfile(*sys.argv[1:])"
CALL = "import caffe2torch, sys; caffe2torch.{}(*sys.argv[1:])"
SOLVER = 'net: "{}" base_lr: 1e-12 lr_policy: "fixed" max_iter: 3'


def commands(prototxt, weights, out):
    """Each one's arguments to Python. `out` is empty, and they run in this order."""
    cli, files = ["-m", "caffe2torch"], [prototxt, weights]
    pairs = ["--images", DEMO / "images", "--masks", DEMO / "masks", "--mean", "128"]
    (out / "solver").write_text(SOLVER.format(prototxt.resolve().as_posix()))
    return {
        "NumPy and a copy": ["-c", COPY, weights, out / "copy"],
        "import torch": ["-c", "import torch"],
        "--help": [*cli, "--help"],
        "inspect": [*cli, "inspect", *files],
        "convert": [*cli, "convert", *files, "-o", out / "model"],
        "convert --optimize": [
            *cli,
            "convert",
            *files,
            "-o",
            out / "fast",
            "--optimize",
        ],
        "convert()": ["-c", CALL.format("convert"), *files, out / "called"],
        "load()": ["-c", CALL.format("load"), *files],
        "model.load()": ["-c", "import model.model; model.model.load()"],
        "verify": [*cli, "verify", *files],
        "run, 6 images": [
            *(*cli, "run", out / "model", DEMO / "images"),
            *("-o", out / "results", "--mean", "128", "--as", "raw"),
        ],
        "train, 3 steps": [*cli, "train", out / "solver", "--weights", weights, *pairs],
    }


def seconds(arguments, folder):
    """None if the command does not apply to the net, as `train --masks` may not."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    return None if done.returncode else time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    demo = [DEMO / "deploy.prototxt", DEMO / "weights.caffemodel"]
    parser.add_argument(
        "files", nargs="*", type=Path, default=demo, metavar="PROTOTXT CAFFEMODEL"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--skip", action="append", default=[], help="rows to leave out")
    args = parser.parse_args()
    for prototxt, weights in zip(args.files[::2], args.files[1::2], strict=True):
        times = {}
        for _ in range(args.rounds):
            with tempfile.TemporaryDirectory() as out:
                found = commands(prototxt.resolve(), weights.resolve(), Path(out))
                for name, arguments in found.items():
                    if not name.startswith(tuple(args.skip)):
                        times.setdefault(name, []).append(seconds(arguments, out))
        print(f"\n{prototxt}, {weights.stat().st_size / 1e6:.0f} MB")
        floor = min(times["NumPy and a copy"])
        for name, each in times.items():
            if None in each:
                print(f"  {name:20}exits with an error")
            else:
                print(f"  {name:20}{min(each):7.2f} s{min(each) / floor:7.1f}x")


if __name__ == "__main__":
    main()
