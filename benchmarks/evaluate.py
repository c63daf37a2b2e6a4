"""Times `evaluate` against PySODMetrics, on the same PNG files of 400x300.

Each scores them in a fresh process, imports and reading included. Memory is the peak.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage, special

STANDARD = """
import json, pathlib, sys, warnings, cv2, py_sod_metrics as sod
warnings.simplefilter("ignore")
maps, masks = map(pathlib.Path, sys.argv[1:])
kinds = sod.MAE, sod.Smeasure, sod.WeightedFmeasure, sod.Fmeasure, sod.Emeasure
metrics = [kind() for kind in kinds]
for path in sorted(masks.iterdir()):
    pair = [cv2.imread(str(p), cv2.IMREAD_GRAYSCALE) for p in (maps / path.name, path)]
    for metric in metrics:
        metric.step(*pair)
r = {key: x for metric in metrics for key, x in metric.get_results().items()}
found = {"mae": r["mae"], "s_measure": r["sm"], "weighted_f": r["wfm"]}
for name in "fe":
    adaptive, curve = r[name + "m"]["adp"], r[name + "m"]["curve"]
    found.update({"adaptive_" + name: adaptive, "mean_" + name: curve.mean()})
    found["max_" + name] = curve.max()
print(json.dumps([found]))
"""


def write_pairs(folder, count):
    """Blobs that cover about a fifth of each mask, and maps that are nearly right."""
    random, (y, x) = np.random.default_rng(0), np.ogrid[-1:1:300j, -1:1:400j]

    def hills(size):
        coarse = Image.fromarray(random.normal(size=size).astype("f4"))
        return np.asarray(coarse.resize((400, 300), Image.Resampling.BICUBIC))

    for name in ("maps", "masks"):
        (folder / name).mkdir(parents=True)
    for n in range(count):
        field = hills((6, 8)) + 1.2 - 4 * (x**2 + y**2)
        guess = special.expit(3 * ndimage.uniform_filter(field + hills((12, 16)) / 2))
        for name, levels in (("maps", guess), ("masks", field > 0)):
            image = Image.fromarray((levels * 255).astype("u1"))
            image.save(folder / name / f"{n}.png")


def measured(*arguments):
    """The scores, then seconds on the clock, seconds of CPU, and megabytes."""
    start, command = time.perf_counter(), [sys.executable, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        text = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    clock, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return json.loads(text)[0], clock, cpu, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[100, 1000])
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as scratch:
            write_pairs(Path(scratch), count)
            maps, masks = Path(scratch, "maps"), Path(scratch, "masks")
            ours = measured(
                "-m", "caffe2torch", "evaluate", maps, "--masks", masks, "--json"
            )
            theirs = measured("-c", STANDARD, maps, masks)
        print(f"{count} maps{'clock':>14}{'CPU':>9}{'memory':>10}")
        for name, (_, clock, cpu, memory) in (
            ("evaluate", ours),
            ("PySODMetrics", theirs),
        ):
            print(f"  {name:14}{clock:5.1f} s{cpu:7.1f} s{memory:7.0f} MB")
        gap = max(abs(ours[0][key] - value) for key, value in theirs[0].items())
        ratios = f"{theirs[1] / ours[1]:6.1f}x{theirs[2] / ours[2]:8.1f}x"
        print(f"  {'ratio':14}{ratios}; the scores differ by {gap:.0e} at most")


if __name__ == "__main__":
    main()
