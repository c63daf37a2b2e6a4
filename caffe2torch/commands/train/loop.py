"""Runs a job."""

import math
import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from itertools import islice

import numpy as np
import torch

from caffe2torch.commands.launch import Processes, joined
from caffe2torch.commands.train import learning
from caffe2torch.commands.train.feed import Batch, Feed
from caffe2torch.commands.train.job import Job
from caffe2torch.commands.train.parallel import share_steps, totals
from caffe2torch.commands.train.plot import write_plot
from caffe2torch.commands.train.reports import (
    Figures,
    Log,
    TrainingProgress,
    figures,
    is_better,
    judged,
    shown,
)
from caffe2torch.commands.train.snapshots import (
    BEST,
    Snapshot,
    check_room,
    read_snapshot,
    restore,
    write_snapshot,
)
from caffe2torch.errors import ConversionError, printable


def run_job(job: Job) -> bool:
    """Whether the job reached its end, and was not interrupted."""
    with joined(job.settings.device, job.gpu, in_step=True) as processes:
        run = _Run(job, processes)
        try:
            return run.to_the_end()
        except FloatingPointError as error:
            cause = f"Training diverged: {error}. {job.if_diverged}"
        except OSError as error:
            cause = f"Cannot write {job.start.folder}: {error.strerror}."
        except ConversionError as error:
            cause = str(error)
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            cause = f"The net cannot run on its data: {error}"
        finally:
            # A parallel wrapper that outlives the process group can deadlock at exit.
            job.solver.model = run.net
        kept = f"\nThe last good snapshot is {run.saved.path}." if run.saved else ""
        raise ConversionError(cause + kept)


class _Run:
    def __init__(self, job: Job, processes: Processes) -> None:
        self.job, self.processes, self.times = job, processes, job.timetable
        self.solver, self.folder = job.solver, job.start.folder
        self.net = self.solver.model.to(processes.device)
        self.solver.criterion.to(processes.device)
        self.saved, self.best = job.start.snapshot, None
        if self.saved:
            restore(self.saved, job.model, self.solver)
            with suppress(ConversionError):
                self.best = read_snapshot(self.folder / BEST, job.start.options)
        later = range(self.solver.iteration + 1, self.times.max_iter + 1)
        check_room(self.folder, later, job.settings.force)
        self.log = Log(self.folder, self.saved, job.settings.force)
        self.watch = None if self.saved else learning.GradientWatch(job)
        share_steps(self.solver, job.criterion, processes)
        self.progress: TrainingProgress | None = None

    def to_the_end(self) -> bool:
        p, start = self.times, self.solver.iteration
        self.processes.any(False)  # all have checked the folder before one writes
        with ExitStack() as stack:
            if self.processes.leads:
                stack.enter_context(self.log.writing())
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
                is_first = self.solver.iteration == start
                with (
                    learning.refusing_single_values(self.job)
                    if is_first
                    else nullcontext()
                ):
                    self.step(drawn)
                self.check_gradients(drawn[-1])
                if p.snapshot and self.solver.iteration % p.snapshot == 0:
                    self.save()
            if p.snapshot_after_train:
                self.save()
            self.test()
            if self.processes.leads:
                self.say(*self.conclusion())
        return True

    def batches(self) -> Generator[Batch, None, None]:
        """The processes take turns, so that together they read consecutive batches."""
        count, p = self.processes.count, self.times
        first, end = (
            n * p.iter_size * count for n in (self.solver.iteration, p.max_iter)
        )
        numbers = range(first + self.processes.rank, end, count)
        feed = Feed(self.job.datasets, self.job.start.seed)
        yield from feed.batches(numbers, self.job.settings.workers)

    def draw(
        self, batches: Iterator[Batch], interrupted: threading.Event
    ) -> list[Batch] | None:
        """One iteration's batches. If a process must stop, all do, with a snapshot."""
        drawn, fault = [], None
        try:
            drawn = list(islice(batches, self.times.iter_size))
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
        if self.progress:
            self.log.add(iteration, "train", {"rate": rate, **terms})
            self.progress.advance(iteration, rate, terms)
        if not math.isfinite(terms["total"]):
            raise FloatingPointError(
                f"the loss is {terms['total']} at iteration {iteration}"
            )

    def check_gradients(self, batch: Batch) -> None:
        is_due = self.solver.iteration == min(learning.STEPS, self.times.max_iter)
        if self.watch and is_due:
            complaint = self.watch.complaint(self.net, batch)
            if self.processes.any(bool(complaint)):
                raise ConversionError(complaint or "Another process has stopped.")

    def reseed(self) -> None:
        """Dropout's masks follow from the iteration, so they need no saving."""
        key = [self.job.start.seed, 2, self.solver.iteration, self.processes.rank]
        torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))

    def test(self) -> None:
        p, iteration = self.times, self.solver.iteration
        turn, off = divmod(iteration, p.test_interval or p.max_iter)
        is_due = not off or iteration == p.max_iter
        if not (is_due if iteration else p.test_initialization):
            return
        for at, group in enumerate(self.job.tests):
            found: Figures = {}
            for test in group:
                self.reseed()
                found |= test(self.job.model, turn, self.processes)
            name = f"test {at + 1}" if len(self.job.tests) > 1 else "test"
            self.say(f"{name} at {iteration}: {shown(found)}")
            if self.progress:
                self.log.add(iteration, name, found)
            if not at and is_better(found, self.best.scores if self.best else None):
                self.best = self.write(BEST, found)

    def save(self) -> None:
        name = f"iter_{self.solver.iteration}"
        if self.solver.iteration and not (self.saved and self.saved.path.name == name):
            self.saved = self.write(name)
            self.say(f"Wrote {self.saved.path}")

    def write(self, name: str, scores: Figures | None = None) -> Snapshot:
        job, start = self.job, self.job.start
        snapshot = Snapshot(
            self.folder / name, self.solver.iteration, start.seed, start.options, scores
        )
        if self.processes.leads:
            write_snapshot(
                snapshot, job.model, self.solver, job.write_model, job.settings.force
            )
        return snapshot

    def say(self, *lines: str) -> None:
        if self.progress:
            self.progress.say("\n".join(map(printable, lines)))

    def introduction(self) -> Iterator[str]:
        job = self.job
        learned = sum(p.numel() for p in job.model.parameters() if p.requires_grad)
        where = f"{self.processes.device}"
        if self.processes.count > 1:
            where += f", in {self.processes.count} processes"
        yield f"Training {learned:,} weights of {job.name} on {where}"
        rows = [*job.rows, ("output", str(self.folder))]
        if not self.times.snapshot_after_train:
            rows.append(("output", "no last snapshot: snapshot_after_train is false"))
        yield from (f"  {label:10}{text}" for label, text in rows if text)

    def conclusion(self) -> Iterator[str]:
        yield f"Done at iteration {self.solver.iteration}."
        yield f"  plot      {write_plot(self.log)}"
        if self.saved:
            yield f"  last      {self.saved.path}"
        if self.best and self.best.scores:
            name = judged(self.best.scores) or ""
            yield (
                f"  best      {self.best.path}, from iteration {self.best.iteration}, "
                f"with {name} {self.best.scores[name]:.4g}"
                + ": no test was better than the first"
                * (not self.best.iteration)
            )
        if self.saved or self.best:
            yield "A snapshot is a converted folder, for `run`, `verify` and `export`."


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
