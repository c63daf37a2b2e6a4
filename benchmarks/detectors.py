"""Time converted detectors, suppression included, beside OpenCV 4, and compare boxes.

Each folder holds one prototxt and one caffemodel. The input is the one recorded in its
expected.npz, as in fixtures/cases/, or else seeded noise of the declared size.
Needs `pip install 'opencv-python-headless<5'`. Exits with 1 if any boxes disagree.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from caffe2torch import ConversionError
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.formats.arrays import Array
from caffe2torch.model.loading import instantiate
from caffe2torch.options import Options

WARM_UP = 3
# OpenCV clips priors and keeps fractional sizes, which moves some boxes by 0.002.
TOLERANCE = 0.005
COLUMNS = (
    "Detector",
    "Input",
    "OpenCV ms",
    "Torch ms",
    "Ratio",
    "Boxes",
    "Largest gap",
)


def only(folder: Path, pattern: str) -> Path:
    found = list(folder.glob(pattern))
    if len(found) != 1:
        sys.exit(f"{folder} must hold one {pattern}, not {len(found)}.")
    return found[0]


def input_of(folder: Path, name: str, shape: Sequence[int]) -> Array:
    recorded = folder / "expected.npz"
    arrays = np.load(recorded) if recorded.exists() else {}
    noise = np.random.RandomState(0).uniform(-1, 1, shape)
    return np.ascontiguousarray(arrays.get(f"input/{name}", noise), np.float32)


def median_times(runs: Sequence[Callable[[], Array]], repeats: int) -> list[float]:
    """Milliseconds for each. They take turns, so that other load falls on all alike."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(WARM_UP + repeats):
        for run, seen in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            seen.append(1000 * (time.perf_counter() - start))
    return [statistics.median(seen[WARM_UP:]) for seen in times]


def detections(blob: Array) -> Array:
    """The rows that are boxes: Caffe pads with -1, and OpenCV with 0."""
    rows = blob.reshape(-1, 7)
    return rows[rows[:, 2] > 0]


def largest_gap(a: Array, b: Array) -> float:
    """How far any row of one is from the nearest row of the other."""
    if len(a) != len(b):
        return np.inf
    gaps = np.abs(a[:, None] - b).max(2)
    nearest = [gaps.min(axis, initial=np.inf) for axis in (0, 1)]
    return float(np.max(nearest, initial=0))


def measure(folder: Path, repeats: int, optimize: bool) -> bool:
    """Print one detector's row, and say whether the boxes agree."""
    files = only(folder, "*.prototxt"), only(folder, "*.caffemodel")
    conversion = prepare(*files, Options(optimize=optimize))
    graph = conversion.tree.graph
    endings = [value.shape[-1:] for value in graph.outputs.values()]
    if len(graph.inputs) != 1 or endings != [(7,)]:
        sys.exit(f"{folder} is no detector with one input and one output of boxes.")
    blob = input_of(folder, graph.inputs[0].name, graph.inputs[0].shape)
    model, net = instantiate(conversion), cv2.dnn.readNetFromCaffe(*map(str, files))

    def theirs() -> Array:
        net.setInput(blob)
        return net.forward()

    def ours() -> Array:
        with torch.inference_mode():
            return model(torch.from_numpy(blob)).numpy()

    expected, found = detections(theirs()), detections(ours())
    gap = largest_gap(expected, found)
    opencv, converted = median_times([theirs, ours], repeats)
    print_row(
        folder.name,
        "x".join(map(str, blob.shape[2:])),
        f"{opencv:.1f}",
        f"{converted:.1f}",
        f"{converted / opencv:.2f}",
        f"{len(found)} of {len(expected)}",
        f"{gap:.0e}" if gap <= TOLERANCE else f"{gap:.0e}: they DISAGREE",
    )
    return gap <= TOLERANCE


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1, help="for both (default 1)")
    parser.add_argument("--repeats", type=int, default=30, help="default 30")
    parser.add_argument("--optimize", action="store_true", help="as for convert")
    args = parser.parse_args()
    if min(args.threads, args.repeats) < 1:
        parser.error("--threads and --repeats must be 1 or more")
    torch.set_num_threads(args.threads)
    cv2.setNumThreads(args.threads)
    print(f"OpenCV {cv2.__version__}, torch {torch.__version__}, ", end="")
    print(f"threads: {args.threads}. The ratio is torch's median time over OpenCV's.\n")
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    try:
        agreed = [measure(path, args.repeats, args.optimize) for path in args.folders]
    except (ConversionError, cv2.error) as error:
        sys.exit(str(error))
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
