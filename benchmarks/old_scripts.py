"""Times a script's loop here, in turns with the same loop in Caffe or in OpenCV 4.

It gives the CPU time of opening the net with its first forward, and of the best later
forward. Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1, so that all use one core.
"""

import argparse
import os
import subprocess
import sys

SETUP = {
    "pycaffe": """
import caffe
start = time.process_time()
net = caffe.Net(prototxt, weights, caffe.TEST)
blob = net.blobs[net.inputs[0]]
blob.reshape(*x.shape)
def forward():
    blob.data[...] = x
    return net.forward()[net.outputs[0]].sum()
""",
    "cv2.dnn": """
import cv2
cv2.setNumThreads(1)
if "caffe2torch" in sys.modules:
    import caffe2torch.compat.dnn
start = time.process_time()
net = cv2.dnn.readNetFromCaffe(prototxt, weights)
def forward():
    net.setInput(x)
    return net.forward().sum()
""",
}
SCRIPT = """
import sys, time, numpy
prototxt, weights, size = sys.argv[1:]
x = numpy.random.RandomState(0).uniform(-1, 1, (1, 3, int(size), int(size))).astype("f")
{}
for _ in iter(sys.stdin.readline, ""):
    total = forward()
    print(time.process_time() - start, total, flush=True)
    start = time.process_time()
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prototxt")
    parser.add_argument("weights")
    parser.add_argument("size", help="the side of the input")
    parser.add_argument("--caffe-python", help="compare pycaffe, not cv2.dnn")
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    script = SCRIPT.format(SETUP["pycaffe" if args.caffe_python else "cv2.dnn"])
    pythons = {
        "theirs": [args.caffe_python or sys.executable],
        "ours": [sys.executable, "-m", "caffe2torch", "python"],
    }
    runs = {
        name: subprocess.Popen(
            [*python, "-c", script, args.prototxt, args.weights, args.size],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "GLOG_minloglevel": "2"},
        )
        for name, python in pythons.items()
    }
    times, sums = {name: [] for name in runs}, {}
    for _ in range(1 + args.rounds):
        for name, run in runs.items():
            print(file=run.stdin, flush=True)
            seconds, sums[name] = map(float, run.stdout.readline().split())
            times[name].append(1000 * seconds)
    for name, run in runs.items():
        run.communicate()
        first, best = times[name][0], min(times[name][1:])
        print(
            f"{name:6}  open and first {first:6.0f} ms  later {best:7.1f} ms  "
            f"{min(times['theirs'][1:]) / best:.2f}x  output's sum {sums[name]:.6g}"
        )


if __name__ == "__main__":
    main()
