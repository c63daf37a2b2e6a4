"""One run from start to end, alone or as one of the processes of `torchrun`."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

from torch import distributed

from caffe2torch.commands.evaluate import scores
from caffe2torch.commands.launch import Processes, joined
from caffe2torch.commands.progress import Progress
from caffe2torch.commands.run.choosing import model_for
from caffe2torch.commands.run.engine import Engine
from caffe2torch.commands.run.files import ImageJob, list_jobs
from caffe2torch.commands.run.plan import Plan, make_plan
from caffe2torch.commands.run.predictor import Predictor
from caffe2torch.commands.run.request import Request
from caffe2torch.commands.run.results import Outcome, Writer
from caffe2torch.errors import ConversionError, printable
from caffe2torch.formats.manifest import MANIFEST_FILE
from caffe2torch.formats.masks import MaskReader
from caffe2torch.formats.writing import (
    OwnFiles,
    identity,
    unwinding_on_sigterm,
    writing,
)


@dataclass
class Totals:
    failures: int = 0
    tally: scores.Tally = field(default_factory=dict)


def run_images(request: Request) -> bool:
    """Whether every image went well."""
    with (
        joined(request.device, gpu=0, in_step=False) as processes,
        unwinding_on_sigterm(),
    ):
        return _run(request, processes)


def _run(request: Request, processes: Processes) -> bool:
    device, rank, count = processes.device, processes.rank, processes.count
    plan, jobs = (
        make_plan(request),
        list_jobs(request.images, request.out, request.masks),
    )
    masks, reader = [job.mask for job in jobs if job.mask], None
    if masks:
        if (
            request.out
            and request.masks
            and identity(request.out) == identity(request.masks)
        ):
            raise ConversionError("-o is the folder of the masks. Choose another.")
        reader = MaskReader(masks, request.foreground)
        if plan.task == "map":
            reader.check_sample()
    model = model_for(plan, len(jobs) // count).to(device)
    files = _output_folder(plan, jobs)
    processes.any(False)  # all have listed their images before any writes
    if not rank:
        _announce(plan, jobs)
    engine = Engine(model, plan.signature, device, request.batch_size)
    predictor, share = (
        Predictor(plan, engine, Writer(plan, files, reader)),
        jobs[rank::count],
    )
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


def _output_folder(plan: Plan, jobs: list[ImageJob]) -> OwnFiles | None:
    request = plan.request
    if not (out := request.out):
        return None
    files = OwnFiles(out, "run", request.force)
    files.check(
        (job.stem + suffix for job in jobs for suffix in plan.suffixes),
        [
            *(path for job in jobs for path in (job.image, job.mask)),
            request.labels,
            request.folder / MANIFEST_FILE,
        ],
    )
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
    return files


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
        if plan.request.out and job.stem.rpartition("/")[2] != job.image.stem
    )
    for line in (*plan.describe(), *renamed):
        print(printable(line), file=sys.stderr)


def _conclude(request: Request, count: int, totals: Totals) -> None:
    text = f"Ran {count} image{'s' * (count != 1)}"
    text += f", {totals.failures} with an error" * bool(totals.failures)
    text += f"; the results are in {request.out}" * bool(request.out)
    lines = [f"{text}.", *(scores.describe(totals.tally) if totals.tally else ())]
    print("\n".join(map(printable, lines)), flush=True)
