"""Export the test-phase cases in some folders, and hold the files to Caffe's values.

    python tests/onnx_sweep.py fixtures/cases [-k REGEX] [--log FILE] [--opencv]

Each case is converted, exported and run in onnxruntime. A line tells how it went, and
which axes are free. With --log the lines are kept, and a later run goes on from there.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import caffe2torch
from support.cases import Case
from support.exporting import (
    assert_onnx_matches,
    export_case,
    open_onnx,
    sharing_registry,
)


def in_opencv(case, path):
    import cv2

    try:
        net, inputs = cv2.dnn.readNetFromONNX(str(path)), case.inputs()
        session = open_onnx(path)
        for x in session.get_inputs():
            net.setInput(inputs[x.name], x.name)
        found = net.forward([x.name for x in session.get_outputs()])
        case.assert_matches(dict(zip(case.info["blobs"], found, strict=True)))
    except (cv2.error, AssertionError) as error:
        return f"OpenCV {cv2.__version__} fails: {brief(error)}"
    return f"OpenCV {cv2.__version__} matches"


def brief(error):
    return " ".join(str(error).split())[:300]


def outcome(case, scratch, arguments):
    try:
        path, report = export_case(
            case, scratch, optimize=arguments.optimize, static=arguments.static
        )
        assert_onnx_matches(case, path)
    except caffe2torch.ConversionError as error:
        converted = (scratch / "model").exists()
        return "refused" if converted else "not converted", brief(error)
    except AssertionError as error:
        return "WRONG", brief(error)
    others = [in_opencv(case, path)] if arguments.opencv else []
    return "match", "; ".join([report[0], *report[3:], *others])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("-k", default="", help="only cases whose name matches")
    parser.add_argument("--log", type=Path, help="a file of results to go on from")
    parser.add_argument("--opencv", action="store_true", help="also run them in cv2")
    parser.add_argument("--optimize", action="store_true")
    parser.add_argument("--static", action="store_true", help="several times quicker")
    arguments = parser.parse_args()
    log = arguments.log
    lines = log.read_text().splitlines() if log and log.exists() else []
    results = {name: kind for kind, name, *_ in map(json.loads, lines)}
    for path in (p for x in arguments.folders for p in sorted(x.rglob("case.json"))):
        case, name = Case(path.parent), "/".join(path.parts[-3:-1])
        wanted = case.info.get("phase") == "test" and re.search(arguments.k, name)
        if name in results or not wanted:
            continue
        start = time.process_time()
        with tempfile.TemporaryDirectory() as scratch, sharing_registry():
            results[name], detail = outcome(case, Path(scratch), arguments)
        seconds = round(time.process_time() - start, 1)
        print(f"{results[name]} {name} ({seconds} s): {detail}", flush=True)
        if log:
            with log.open("a") as file:
                print(json.dumps([results[name], name, seconds, detail]), file=file)
    counts = Counter(results.values())
    print(f"{len(results)} cases:", ", ".join(f"{n} {k}" for k, n in counts.items()))
    return int(bool(counts["WRONG"] or not counts["match"]))


if __name__ == "__main__":
    sys.exit(main())
