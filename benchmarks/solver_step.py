"""Times a training step through our solver, beside the same step with torch.optim.SGD.

Both train one model, with the same parameter groups, in turns. Each row gives the best
time of the whole step, and of the update alone.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch

import caffe2torch
from caffe2torch.commands.train.labels import label_uses
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.options import Options
from caffe2torch.runtime.solver import loss_terms

DEMO = Path(__file__).parents[1] / "fixtures/demo"
RATE, MOMENTUM, DECAY = 1e-12, 0.9, 1e-4  # a rate so low that every step is alike
SOLVER = f"""
base_lr: {RATE} momentum: {MOMENTUM} weight_decay: {DECAY}
lr_policy: "poly" power: 0.9 max_iter: 1000000
"""


def made_up_batch(net, weights):
    options = Options(phase="train", init_missing=True)
    objective = prepare(net, weights, options).objective
    labels = label_uses(objective)
    torch.manual_seed(0)
    return {
        value.name: torch.randint(
            2 if value.name in labels else 256, value.shape
        ).float()
        for value in objective.graph.inputs
    }


def our_solver(net, weights):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "solver.prototxt")
        path.write_text(f'net: "{net.resolve().as_posix()}" {SOLVER}')
        return caffe2torch.load_solver(path, weights, init_missing=True)


def torch_step(solver, batch):
    groups = [
        {
            "params": group["params"],
            "lr": RATE * group["lr_mult"],
            "weight_decay": DECAY * group["decay_mult"],
        }
        for group in solver.optimizer.param_groups
    ]
    optimizer = torch.optim.SGD(groups, RATE, MOMENTUM)
    scheduler = torch.optim.lr_scheduler.PolynomialLR(optimizer, 1_000_000, 0.9)

    def step():
        optimizer.zero_grad()
        total = loss_terms(solver.model, solver.criterion, batch)["total"]
        total.backward()
        optimizer.step()
        scheduler.step()
        return total.item()

    return step, optimizer.step


def seconds(function, device, clock):
    start = clock()
    function()
    if device.startswith("cuda"):
        torch.cuda.synchronize()
    return clock() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", nargs="?", type=Path, default=DEMO / "train.prototxt")
    parser.add_argument("weights", nargs="?", type=Path)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter

    batch = made_up_batch(args.net, args.weights)
    solver = our_solver(args.net, args.weights)
    solver.model.to(args.device)
    solver.criterion.to(args.device)
    ways = {
        "torch.optim.SGD": torch_step(solver, batch),
        "caffe2torch": (lambda: solver.step([batch]), solver.optimizer.step),
    }
    times = {name: [] for name in ways}
    for turn in range(args.steps + 1):
        for name in sorted(ways, reverse=turn % 2 == 1):
            times[name].append(
                [seconds(part, args.device, clock) for part in ways[name]]
            )
    best = {name: torch.tensor(rows[1:]).amin(0) for name, rows in times.items()}
    print(f"{args.net.name}, {args.device}, {torch.get_num_threads()} threads")
    for name, (step, update) in best.items():
        ratio = step / best["torch.optim.SGD"][0]
        print(f"{name:16} step {step:.4f} s ({ratio:.3f}x)  update {update:.4f} s")


if __name__ == "__main__":
    main()
