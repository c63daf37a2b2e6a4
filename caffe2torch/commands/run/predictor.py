"""The flow of a run: threads read and write images while the model works."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from caffe2torch.commands.run.engine import Blobs, Engine
from caffe2torch.commands.run.files import ImageJob
from caffe2torch.commands.run.maps import probabilities
from caffe2torch.commands.run.plan import Plan
from caffe2torch.commands.run.results import Outcome, Prediction, Writer
from caffe2torch.commands.threads import map_ahead
from caffe2torch.errors import ConversionError
from caffe2torch.formats.images import Pixels, read_image

_THREADS = min(os.cpu_count() or 1, 4)


class Prepared(NamedTuple):
    job: ImageJob
    pixels: Pixels
    views: list[Tensor]  # the net's inputs at each of --scales
    further: list[Tensor]  # its other inputs, if it takes a pyramid


@dataclass(frozen=True)
class Predictor:
    plan: Plan
    engine: Engine
    writer: Writer

    def outcomes(self, jobs: Iterable[ImageJob]) -> Iterator[Outcome]:
        """One for each job. An image that fails does not stop the others."""
        own = torch.get_num_threads()
        try:
            prepared = map_ahead(self._prepare, jobs, _THREADS, _work_alone)
            predictions = self._predictions(prepared)
            yield from map_ahead(self._finish, predictions, _THREADS, _work_alone)
        finally:
            torch.set_num_threads(own)  # for threads that start later

    def _prepare(self, job: ImageJob) -> Prepared | Outcome:
        try:
            pixels = read_image(job.image)
            steps, further = self.plan.steps, list[Tensor]()
            if self.plan.preprocessing.pyramid:
                first, *further = steps.inputs(pixels)
                views = [first]
            else:
                views = [steps(pixels, zoom) for zoom in self.plan.request.scales]
            if self.plan.preprocessing.mirror:
                views = [torch.stack([x, x.flip(-1)], 1).flatten(0, 1) for x in views]
        except Exception as error:  # noqa: BLE001, for preprocess.py is the user's code
            return _failure(job, error)
        return Prepared(job, pixels, views, further)

    def _predictions(
        self, items: Iterable[Prepared | Outcome]
    ) -> Iterator[Prediction | Outcome]:
        """Neighbours of one size share a batch."""
        waiting: list[Prepared] = []
        for item in items:
            if isinstance(item, Outcome):
                yield item
                continue
            if waiting and waiting[0].views[0].shape[1:] != item.views[0].shape[1:]:
                yield from self._predict(waiting)
                waiting = []
            waiting.append(item)
            samples = sum(len(x) for one in waiting for x in one.views)
            if samples >= self.engine.room_for(item.views[0]):
                yield from self._predict(waiting)
                waiting = []
        if waiting:
            yield from self._predict(waiting)

    def _predict(self, group: list[Prepared]) -> list[Prediction] | list[Outcome]:
        try:
            stream = self.engine.each(
                torch.cat([x for one in group for x in one.views]),
                *map(torch.cat, zip(*(one.further for one in group), strict=True)),
            )
            return [self._collect(one, stream) for one in group]
        except Exception as error:  # noqa: BLE001, for model.py is the user's code
            return [_failure(one.job, error) for one in group]

    def _collect(self, one: Prepared, stream: Iterator[Blobs]) -> Prediction:
        plan, (height, width, _) = self.plan, one.pixels.shape
        blobs: Blobs = {}
        if (
            plan.preprocessing.fit != "windows"
        ):  # the outputs of all windows would be too many
            own = list(islice(stream, len(one.views[0])))
            blobs, stream = own[0], iter(own)
        scales = []
        for zoom, views in zip(plan.request.scales, one.views, strict=True):
            windows = range(len(views) // (1 + plan.preprocessing.mirror))
            found = (
                probabilities(stream, plan.outputs, plan.preprocessing) for _ in windows
            )
            if plan.task == "image":
                scales.append(blobs[plan.outputs[0].name][0].float())
            elif plan.task != "raw":
                scales.append(plan.steps.assemble(found, height, width, zoom))
        return Prediction(
            one.job, one.pixels, scales, blobs if plan.request.raw else {}
        )

    def _finish(self, item: Prediction | Outcome) -> Outcome:
        if isinstance(item, Outcome):
            return item
        try:
            return self.writer.finish(item)
        except (ConversionError, RuntimeError, ValueError, MemoryError) as error:
            return _failure(item.job, error)


def _work_alone() -> None:
    """Further teams of OpenMP threads would make the model's sleep between layers."""
    torch.get_num_threads()  # so that torch does not set this thread up again later
    torch.set_num_threads(1)


def _failure(job: ImageJob, error: Exception) -> Outcome:
    if not isinstance(error, ConversionError):
        cause = str(error).partition("\n")[0]
        error = ConversionError(
            f"Cannot run on {job.image}. {type(error).__name__}: {cause}\n"
            "If its size is the cause, set one with --size; if memory, lower "
            "--batch-size."
        )
    return Outcome(error=str(error))
