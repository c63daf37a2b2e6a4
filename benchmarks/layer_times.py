"""Where one forward pass spends its time, by kind of module, at the declared size.

Weights that no caffemodel gives are drawn at random. Each figure is the median of the
CPU time. Exits with 1 if a net's convolutions take less than all the rest together.
"""

import argparse
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import torch
from torch import nn

from caffe2torch.compiler.pipeline import prepare
from caffe2torch.model.loading import instantiate
from caffe2torch.options import Options

CONVOLUTIONS, BETWEEN = "Convolutions", "Expressions between modules"


def timed_pass(model: nn.Module, inputs: list[torch.Tensor]) -> Counter[str]:
    """Microseconds in each class's own code, without the modules that it calls."""
    spent: Counter[str] = Counter()
    running, last = [BETWEEN], time.process_time_ns()

    def charge() -> None:
        nonlocal last
        now = time.process_time_ns()
        spent[running[-1]] += (now - last) // 1000
        last = now

    def enter(module: nn.Module, *_: object) -> None:
        charge()
        running.append(kind_of(module))

    def leave(*_: object) -> None:
        charge()
        running.pop()

    hooks = nn.modules.module
    with (
        hooks.register_module_forward_pre_hook(enter),
        hooks.register_module_forward_hook(leave),
        torch.no_grad(),
    ):
        model(*inputs)
    return spent


def kind_of(module: nn.Module) -> str:
    if isinstance(module, nn.modules.conv._ConvNd):
        return CONVOLUTIONS
    return BETWEEN if any(True for _ in module.children()) else type(module).__name__


def report(prototxt: Path, options: Options, repeats: int) -> float:
    """Prints a net's table. Returns the time of all else over its convolutions'."""
    weights = prototxt.with_suffix(".caffemodel")
    done = prepare(prototxt, weights if weights.exists() else None, options)
    model = instantiate(done)
    inputs = [torch.rand(value.shape) for value in done.tree.graph.inputs]
    _, *passes = (timed_pass(model, inputs) for _ in range(1 + repeats))
    times = {kind: statistics.median(p[kind] for p in passes) for kind in passes[0]}
    print(f"{prototxt}, at {'x'.join(map(str, inputs[0].shape))}")
    for kind, spent in sorted(times.items(), key=lambda item: -item[1]):
        print(f"  {kind:30}{spent / 1000:9.1f} ms{spent / times[CONVOLUTIONS]:8.3f}")
    rest = sum(times.values()) / times[CONVOLUTIONS] - 1
    print(f"  All but the convolutions: {rest:.2f} of their time")
    return rest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prototxts", nargs="+", type=Path)
    parser.add_argument("--define", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--dialect")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # random weights can make values vanish
    defines = dict(pair.split("=", 1) for pair in args.define)
    options = Options(init_missing=True, dialect=args.dialect, defines=defines)
    sys.exit(max(report(path, options, args.repeats) for path in args.prototxts) >= 1)


if __name__ == "__main__":
    main()
