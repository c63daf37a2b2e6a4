"""Times an image in `caffe2torch run`, beside the optimized model's forward alone.

An image's time is the mean gap between the results that a run writes, which
leaves out the start. The images are the demo's, as JPEG files of 500x375.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image

import caffe2torch
from caffe2torch.model.converted import load_preprocessing
from caffe2torch.options import ImageOptions

DEMO = Path(__file__).parents[1] / "fixtures/demo"


def seconds(call, *arguments, **named):
    start = time.perf_counter()
    call(*arguments, **named)
    return time.perf_counter() - start


@torch.no_grad()
def measure(args, scratch):
    told = {"preset": args.preset} if args.preset else {"mean": 128}
    folder = caffe2torch.convert(*args.files, scratch / "model", **told)
    paths = [scratch / f"{n}.jpg" for n in range(args.images)]
    for path, source in zip(paths, itertools.cycle(sorted(DEMO.glob("images/*")))):
        Image.open(source).convert("RGB").resize((500, 375)).save(path)
    spec, preprocess = load_preprocessing(folder, ImageOptions())
    views = preprocess(Image.open(paths[0]))
    model = caffe2torch.load(*args.files, optimize=True)
    command = [
        sys.executable,
        "-m",
        "caffe2torch",
        "run",
        folder,
        "-o",
        scratch / "out",
    ]
    count = len(views) * (1 + spec.mirror)
    model(views[:1])
    for _ in range(args.rounds):
        forward = statistics.mean(seconds(model, views[:1]) for _ in range(15)) * count
        start = time.time()
        subprocess.run([*command, *paths], check=True, capture_output=True)
        written = sorted(path.stat().st_mtime for path in scratch.glob("out/[0-9]*"))
        each = (written[-1] - written[0]) / (len(paths) - 1)
        print(
            f"{count} forward: {forward * 1e3:.0f} ms. An image: {each * 1e3:.0f} ms, "
            f"{each / forward:.2f}x. The first result: {written[0] - start:.1f} s."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    demo = [DEMO / "deploy.prototxt", DEMO / "weights.caffemodel"]
    parser.add_argument(
        "files", nargs="*", type=Path, default=demo, metavar="PROTOTXT CAFFEMODEL"
    )
    parser.add_argument("--preset", help="as for convert")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        measure(parser.parse_args(), Path(scratch))


if __name__ == "__main__":
    main()
