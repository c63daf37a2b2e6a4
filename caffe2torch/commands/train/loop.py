"""Runs a job."""

import math
import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice

import numpy as np
import torch

from caffe2torch.commands.launch import Processes, joined
from caffe2torch.commands.train.evaluation import Evaluation
from caffe2torch.commands.train.feed import Batch, Feed
from caffe2torch.commands.train.job import Job
from caffe2torch.commands.train.parallel import share_steps, totals
from caffe2torch.commands.train.reports import Log, TrainingProgress, figures, shown
from caffe2torch.commands.train.snapshots import (
    Snapshot,
    fixed_options,
    restore,
    write_snapshot,
)
from caffe2torch.errors import ConversionError, listing, printable
from caffe2torch.model.loading import instantiate_solver


def run_job(job: Job) -> bool:
    """Whether the job reached its end, and was not interrupted."""
    p = job.spec.fields
    gpu = p.device_id if p.solver_mode == "GPU" else None
    with joined(job.settings.device, gpu, in_step=True) as processes:
        run = _Run(job, processes)
        try:
            return run.to_the_end()
        except FloatingPointError as error:
            cause = f"Training diverged: {error}. Lower base_lr, or set clip_gradients."
        except OSError as error:
            cause = f"Cannot write {printable(job.folder)}: {error.strerror}."
        except ConversionError as error:
            cause = str(error)
        except (RuntimeError, ValueError, IndexError) as error:
            cause = f"The net cannot run on its data: {error}"
        finally:
            # A parallel wrapper that outlives the process group can deadlock at exit.
            run.solver.model = run.model
        kept = (
            f"\nThe last good snapshot is {printable(run.saved.path)}."
            if run.saved
            else ""
        )
        raise ConversionError(cause + kept)


class _Run:
    def __init__(self, job: Job, processes: Processes) -> None:
        self.job, self.processes, self.fields = job, processes, job.spec.fields
        self.conversion = conversion = job.net.conversion
        self.solver = instantiate_solver(conversion, job.spec)
        self.model = self.solver.model.to(processes.device)
        self.solver.criterion.to(processes.device)
        self.saved = job.start
        if job.start:
            restore(job.start, self.model, self.solver)
        share_steps(self.solver, conversion.require_criterion(), processes)
        self.tests = [
            Evaluation(net, count, conversion, job.seed, job.settings.workers)
            for net, count in job.tests
        ]
        self.log: Log | None = None
        self.progress: TrainingProgress | None = None

    def to_the_end(self) -> bool:
        p, start = self.fields, self.solver.iteration
        with ExitStack() as stack:
            if self.processes.leads:
                self.job.folder.mkdir(parents=True, exist_ok=True)
                self.log = Log(self.job.folder, start)
                progress = TrainingProgress(
                    start, p.max_iter, p.display, p.average_loss
                )
                self.progress = stack.enter_context(progress)
            self.say(*self.introduction())
            interrupted = stack.enter_context(_interruptions(self.processes.count == 1))
            batches = stack.enter_context(closing(self.batches()))
            while self.solver.iteration < p.max_iter:
                drawn = self.draw(batches, interrupted)
                if drawn is None:
                    self.say("Stopped. Add --resume to the same command to go on.")
                    return False
                self.test()
                self.step(drawn)
                if p.snapshot and self.solver.iteration % p.snapshot == 0:
                    self.save()
            if p.snapshot_after_train:
                self.save()
            self.test()
            self.say(*self.conclusion())
        return True

    def batches(self) -> Generator[Batch, None, None]:
        """The processes take turns, so that together they read consecutive batches."""
        count, p = self.processes.count, self.fields
        first, end = (
            n * p.iter_size * count for n in (self.solver.iteration, p.max_iter)
        )
        numbers = range(first + self.processes.rank, end, count)
        feed = Feed(self.job.net.datasets, self.job.seed)
        yield from feed.batches(numbers, self.job.settings.workers)

    def draw(
        self, batches: Iterator[Batch], interrupted: threading.Event
    ) -> list[Batch] | None:
        """One iteration's batches. If a process must stop, all do, with a snapshot."""
        drawn, fault = [], None
        try:
            drawn = list(islice(batches, self.fields.iter_size))
        except ConversionError as error:
            fault = error
        if not self.processes.any(interrupted.is_set() or fault is not None):
            return drawn
        self.save()
        if fault:
            raise fault
        return None

    def step(self, drawn: list[Batch]) -> None:
        rate = self.solver.optimizer.param_groups[0]["lr"]
        self.reseed()
        self.solver.step(drawn)
        count, iteration = self.processes.count, self.solver.iteration
        sums = totals(self.solver.terms, self.processes)
        terms = figures({name: total / count for name, total in sums.items()})
        if self.log and self.progress:
            self.log.add(iteration, "train", {"rate": rate, **terms})
            self.progress.advance(iteration, rate, terms)
        if not math.isfinite(terms["total"]):
            raise FloatingPointError(
                f"the loss is {terms['total']} at iteration {iteration}"
            )

    def reseed(self) -> None:
        """Dropout's masks follow from the iteration, so they need no saving."""
        key = [self.job.seed, 2, self.solver.iteration, self.processes.rank]
        torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))

    def test(self) -> None:
        p, iteration = self.fields, self.solver.iteration
        turn, off = divmod(iteration, p.test_interval or p.max_iter)
        is_due = not off or iteration == p.max_iter
        if not (is_due if iteration else p.test_initialization):
            return
        for at, test in enumerate(self.tests):
            self.reseed()
            means = figures(test.run(self.model.state_dict(), turn, self.processes))
            name = f"test {at + 1}" if len(self.tests) > 1 else "test"
            self.say(f"{name} at {iteration}: {shown(means)}")
            if self.log:
                self.log.add(iteration, name, means)

    def save(self) -> None:
        job, iteration = self.job, self.solver.iteration
        if iteration == (self.saved.iteration if self.saved else 0):
            return
        how = fixed_options(job.spec, self.conversion.options)
        snapshot = Snapshot(job.folder / f"iter_{iteration}", iteration, job.seed, how)
        if self.processes.leads:
            write_snapshot(snapshot, self.conversion, self.model, self.solver)
        self.saved = snapshot
        self.say(f"Wrote {snapshot.path}")

    def say(self, *lines: str) -> None:
        if self.progress:
            self.progress.say("\n".join(map(printable, lines)))

    def introduction(self) -> Iterator[str]:
        job, conversion = self.job, self.conversion
        learned = sum(p.numel() for p in self.model.parameters() if p.requires_grad)
        dataset = max(job.net.datasets, key=len, default=None)
        where = f"{self.processes.device}"
        if self.processes.count > 1:
            where += f", in {self.processes.count} processes"
        yield f"Training {learned:,} weights of {conversion.tree.root.name} on {where}"
        if dataset:
            yield f"  data      {len(dataset):,} samples, {dataset.batch_size} a batch"
        assert conversion.objective
        yield from (f"  loss      {line}" for line in conversion.objective.describe())
        start = job.start.path if job.start else conversion.weights.file
        yield f"  start     {start or 'the fillers'}"
        if conversion.initialized and conversion.weights.file and not job.start:
            yield f"  untrained {listing(x.key for x in conversion.initialized)}"
        if self.fields.test_interval and self.fields.test_iter and not job.tests:
            yield "  tests     none; pass --test-images and --test-masks for them"
        yield f"  output    {job.folder}"
        if not self.fields.snapshot_after_train:
            yield "  output    no last snapshot, since snapshot_after_train is false"

    def conclusion(self) -> Iterator[str]:
        yield f"Done at iteration {self.solver.iteration}."
        if self.saved and self.saved.caffemodel:
            yield "For inference, convert the deploy net with the new weights:"
            yield f"  caffe2torch convert DEPLOY.prototxt {self.saved.caffemodel}"
        elif self.saved:
            yield f"Load the model with {self.saved.path / 'model.py'}."


@contextmanager
def _interruptions(impatient: bool) -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM lets the iteration end. If `impatient`, a second does not."""
    interrupted = threading.Event()

    def note(*_: object) -> None:
        if interrupted.is_set() and impatient:
            raise KeyboardInterrupt
        interrupted.set()

    before = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
