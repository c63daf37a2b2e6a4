"""Times `verify` in this source tree and in another, such as a release's, by turns."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path


def seconds(tree, files):
    """Of the clock, and of the processor."""
    start, before = time.perf_counter(), sum(os.times()[2:4])
    command = [sys.executable, "-m", "caffe2torch", "verify", *files]
    subprocess.run(command, cwd=tree, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the root of the other tree")
    parser.add_argument("files", nargs="+", type=Path, metavar="PROTOTXT CAFFEMODEL")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    trees, paths = (
        (args.other, Path(__file__).parents[1]),
        map(Path.resolve, args.files),
    )
    for files in zip(paths, paths, strict=True):
        rounds = [[seconds(x, files) for x in trees] for _ in range(args.rounds)]
        print(files[0])
        for at, name in enumerate(("clock", "processor")):
            other, ours = (min(one[tree][at] for one in rounds) for tree in (0, 1))
            print(f"  {name:10}{other:6.1f} s ->{ours:6.1f} s  {ours / other:.2f}x")


if __name__ == "__main__":
    main()
