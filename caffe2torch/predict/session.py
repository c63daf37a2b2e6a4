"""One run from start to end, alone or as one of the processes of `torchrun`."""

import os
import sys
from dataclasses import dataclass, field
from datetime import timedelta
from functools import reduce

import torch
from torch import distributed

from caffe2torch.converted import load_model
from caffe2torch.errors import ConversionError, printable
from caffe2torch.predict import scores
from caffe2torch.predict.engine import Engine
from caffe2torch.predict.files import Job, list_jobs, masks_by_stem, prepare_folder
from caffe2torch.predict.plan import Plan, make_plan
from caffe2torch.predict.predictor import Predictor
from caffe2torch.predict.progress import with_progress
from caffe2torch.predict.request import Request
from caffe2torch.predict.results import Writer


@dataclass
class Totals:
    failures: int = 0
    tally: scores.Tally = field(default_factory=dict)


def run_pictures(request: Request) -> bool:
    """Whether every picture went well."""
    launched = "RANK" in os.environ and "MASTER_ADDR" in os.environ
    rank = int(os.environ["RANK"]) if launched else 0
    count = int(os.environ.get("WORLD_SIZE", "1")) if launched else 1
    plan, jobs = make_plan(request), list_jobs(request.pictures)
    masks = masks_by_stem(request.masks, jobs) if request.masks else {}
    device = _device(request.device, count)
    model = load_model(request.folder).eval().to(device)
    if request.out:
        if request.masks and request.out.resolve() == request.masks.resolve():
            raise ConversionError("-o is the folder of the masks. Choose another.")
        names = (job.stem + suffix for job in jobs for suffix in plan.suffixes)
        inputs = [*(job.picture for job in jobs), *masks.values()]
        inputs += filter(None, [request.labels, request.folder / "manifest.json"])
        prepare_folder(request.out, names, inputs)
    if count > 1:
        _join(count)  # all have listed their pictures before any writes
    if not rank:
        _announce(plan, jobs)
    engine = Engine(model, plan.ports, device, request.batch_size)
    predictor, share = Predictor(plan, engine, Writer(plan, masks)), jobs[rank::count]
    outcomes, totals = predictor.outcomes(share), Totals()
    for outcome in outcomes if rank else with_progress(outcomes, len(share)):
        if outcome.text:
            sys.stdout.write(outcome.text + "\n")
            sys.stdout.flush()
        if outcome.error:
            sys.stderr.write(f"Error: {outcome.error}\n")
            totals.failures += 1
        totals.tally = scores.added(totals.tally, outcome.tally)
    totals = _gathered(totals, count)
    if not rank:
        _conclude(request, len(jobs), totals)
    if count > 1:  # torchrun ends them all once one fails, so wait for the report
        distributed.barrier()
        distributed.destroy_process_group()
    return not totals.failures


def _device(name: str | None, count: int) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    index = index or (os.environ.get("LOCAL_RANK", "0") if count > 1 else "0")
    if (
        kind != "cuda"
        or not index.isdecimal()
        or int(index) >= torch.cuda.device_count()
    ):
        raise ConversionError(
            f"There is no device {name!r}; torch sees {torch.cuda.device_count()} "
            "GPUs. Choose cpu, cuda or cuda:N with --device."
        )
    torch.backends.cudnn.allow_tf32 = False  # it would cost three digits
    return torch.device(kind, int(index))


def _join(count: int) -> None:
    """Only the totals travel, so gloo serves for GPUs too."""
    if sys.platform == "linux" and os.environ.get("LOCAL_WORLD_SIZE") == str(count):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", timeout=timedelta(days=1))


def _gathered(totals: Totals, count: int) -> Totals:
    if count == 1:
        return totals
    every = [totals] * count
    distributed.all_gather_object(every, totals)
    tally = reduce(scores.added, (one.tally for one in every))
    return Totals(sum(one.failures for one in every), tally)


def _announce(plan: Plan, jobs: list[Job]) -> None:
    renamed = (
        f"Note:   the results of {job.picture} are named {job.stem}"
        for job in jobs
        if plan.request.out and job.stem != job.picture.stem
    )
    for line in (*plan.describe(), *renamed):
        print(printable(line), file=sys.stderr)


def _conclude(request: Request, count: int, totals: Totals) -> None:
    text = f"Ran {count} picture{'s' * (count != 1)}"
    text += f", {totals.failures} with an error" * bool(totals.failures)
    text += f"; the results are in {request.out}" * bool(request.out)
    lines = [f"{text}.", *(scores.describe(totals.tally) if totals.tally else ())]
    print("\n".join(map(printable, lines)), flush=True)
