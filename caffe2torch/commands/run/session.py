"""One run from start to end, alone or as one of the processes of `torchrun`."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

from torch import distributed

from caffe2torch.commands.launch import Processes, joined
from caffe2torch.commands.progress import Progress
from caffe2torch.commands.run import scores
from caffe2torch.commands.run.engine import Engine
from caffe2torch.commands.run.files import (
    ImageJob,
    list_jobs,
    masks_by_stem,
    prepare_folder,
)
from caffe2torch.commands.run.plan import Plan, make_plan
from caffe2torch.commands.run.predictor import Predictor
from caffe2torch.commands.run.request import Request
from caffe2torch.commands.run.results import Outcome, Writer
from caffe2torch.errors import ConversionError, printable
from caffe2torch.model.converted import load_model


@dataclass
class Totals:
    failures: int = 0
    tally: scores.Tally = field(default_factory=dict)


def run_images(request: Request) -> bool:
    """Whether every image went well."""
    with joined(request.device, gpu=0, in_step=False) as processes:
        return _run(request, processes)


def _run(request: Request, processes: Processes) -> bool:
    device, rank, count = processes.device, processes.rank, processes.count
    plan, jobs = make_plan(request), list_jobs(request.images)
    masks = masks_by_stem(request.masks, jobs) if request.masks else {}
    model = load_model(request.folder).eval().to(device)
    if request.out:
        if request.masks and request.out.resolve() == request.masks.resolve():
            raise ConversionError("-o is the folder of the masks. Choose another.")
        names = (job.stem + suffix for job in jobs for suffix in plan.suffixes)
        inputs = [*(job.image for job in jobs), *masks.values()]
        inputs += filter(None, [request.labels, request.folder / "manifest.json"])
        prepare_folder(request.out, names, inputs)
    processes.any(False)  # all have listed their images before any writes
    if not rank:
        _announce(plan, jobs)
    engine = Engine(model, plan.signature, device, request.batch_size)
    predictor, share = Predictor(plan, engine, Writer(plan, masks)), jobs[rank::count]
    outcomes, totals = predictor.outcomes(share), Totals()
    for outcome in outcomes if rank else _with_progress(outcomes, len(share)):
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
    # torchrun ends them all once one fails, so each waits for the report.
    return not processes.any(bool(totals.failures))


def _with_progress(outcomes: Iterator[Outcome], total: int) -> Iterator[Outcome]:
    with Progress(total, stream=sys.stderr) as progress:
        for done, outcome in enumerate(outcomes, 1):
            yield outcome
            progress.show(done)


def _gathered(totals: Totals, count: int) -> Totals:
    if count == 1:
        return totals
    every = [totals] * count
    distributed.all_gather_object(every, totals)
    tally = reduce(scores.added, (one.tally for one in every))
    return Totals(sum(one.failures for one in every), tally)


def _announce(plan: Plan, jobs: list[ImageJob]) -> None:
    renamed = (
        f"Note:   the results of {job.image} are named {job.stem}"
        for job in jobs
        if plan.request.out and job.stem != job.image.stem
    )
    for line in (*plan.describe(), *renamed):
        print(printable(line), file=sys.stderr)


def _conclude(request: Request, count: int, totals: Totals) -> None:
    text = f"Ran {count} image{'s' * (count != 1)}"
    text += f", {totals.failures} with an error" * bool(totals.failures)
    text += f"; the results are in {request.out}" * bool(request.out)
    lines = [f"{text}.", *(scores.describe(totals.tally) if totals.tally else ())]
    print("\n".join(map(printable, lines)), flush=True)
