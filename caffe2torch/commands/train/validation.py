"""`--test-images`: the scores that `run --masks` would give a snapshot taken now."""

from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path

from torch import distributed, nn

from caffe2torch.commands.evaluate.scores import (
    TITLES,
    Tally,
    added,
    scores_of,
)
from caffe2torch.commands.launch import Processes
from caffe2torch.commands.run.engine import Engine
from caffe2torch.commands.run.files import ImageJob
from caffe2torch.commands.run.plan import Plan, make_plan
from caffe2torch.commands.run.predictor import Predictor
from caffe2torch.commands.run.request import Request
from caffe2torch.commands.run.results import Writer
from caffe2torch.commands.train.reports import Figures
from caffe2torch.commands.train.settings import Settings
from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.compiler.preprocessing.tasks import result_of
from caffe2torch.errors import ConversionError
from caffe2torch.formats.masks import MaskReader
from caffe2torch.formats.pairing import paired
from caffe2torch.model.converted import preprocessing_of
from caffe2torch.options import TakenAs


def _request(folder: Path, settings: Settings) -> Request:
    return Request(
        folder=folder,
        images=[settings.images] if settings.images else [],
        out=Path(),
        outputs=[],
        every_input=False,
        scales=[1],
        overlay=False,
        raw=False,
        masks=settings.masks,
        first_class=settings.first_class,
        foreground=settings.foreground,
        labels=None,
        min_score=None,
        batch_size=None,
        device=None,
        **settings.image_options,
    )


def plan_for_folder(folder: Path, settings: Settings, taken_as: TakenAs | None) -> Plan:
    return make_plan(replace(_request(folder, settings), taken_as=taken_as))


def plan_for(conversion: Conversion, preprocessing: PreprocessingSpec) -> Plan | None:
    """None unless the net is known to give a map, or a class for each pixel."""
    signature, steps = conversion.signature, preprocessing_of(preprocessing)
    with suppress(ConversionError):
        task, outputs = result_of(signature, preprocessing, conversion.options.taken_as)
        if task in ("map", "classes"):
            request = _request(Path(), Settings())
            return Plan(request, signature, preprocessing, steps, outputs, task)
    return None


class Validation:
    def __init__(self, plan: Plan, settings: Settings) -> None:
        assert settings.test_images and settings.test_masks
        pairs = paired(settings.test_images, settings.test_masks)
        self.jobs = [ImageJob(image, image.stem, mask) for image, mask in pairs]
        reader = MaskReader([mask for _, mask in pairs], settings.foreground)
        self.plan, self.scorer = plan, Writer(plan, None, reader)

    def __call__(self, model: nn.Module, turn: int, processes: Processes) -> Figures:
        engine = Engine(model.eval(), self.plan.signature, processes.device, None)
        share = self.jobs[processes.rank :: processes.count]
        tally: Tally = {}
        errors: list[str] = []
        for outcome in Predictor(self.plan, engine, self.scorer).outcomes(share):
            tally = added(tally, outcome.tally)
            errors += filter(None, [outcome.error])
        model.train()
        every = [(tally, errors)] * processes.count
        if processes.count > 1:
            distributed.all_gather_object(every, (tally, errors))
        for error in (error for _, errors in every for error in errors):
            raise ConversionError(error)
        scores = scores_of(reduce(added, (tally for tally, _ in every)))
        return {TITLES[name].short: value for name, value in scores.items()}
