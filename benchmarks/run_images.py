"""Times an image in `caffe2torch run`, beside the optimized model's forward alone.

An image's time is the difference between a long run and one of half as many, which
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
    paths = [scratch / f"{n}.jpg" for n in range(2 * args.images)]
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
    forwards, runs = [], {args.images: [], 2 * args.images: []}
    for _ in range(args.rounds):
        forwards += [seconds(model, views[:1]) for _ in range(5)]
        for count, times in runs.items():
            run = [*command, *paths[:count]]
            times.append(seconds(subprocess.run, run, check=True, capture_output=True))
    short, long = map(min, runs.values())
    each, count = (long - short) / args.images, len(views) * (1 + spec.mirror)
    forward = statistics.median(forwards) * count
    print(f"The optimized forward, {count} an image: {forward * 1e3:.0f} ms")
    print(f"An image in run: {each * 1e3:.0f} ms, {each / forward:.2f}x")
    print(f"The start: {short - each * args.images:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    demo = [DEMO / "deploy.prototxt", DEMO / "weights.caffemodel"]
    parser.add_argument(
        "files", nargs="*", type=Path, default=demo, metavar="PROTOTXT CAFFEMODEL"
    )
    parser.add_argument("--preset", help="as for convert")
    parser.add_argument("--images", type=int, default=100, help="in the short run")
    parser.add_argument("--rounds", type=int, default=2)
    with tempfile.TemporaryDirectory() as scratch:
        measure(parser.parse_args(), Path(scratch))


if __name__ == "__main__":
    main()
