"""`--test-images`: the scores that `run --masks` would give a snapshot taken now."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from torch import distributed, nn

from caffe2torch.commands.evaluate.classes import tally_classes
from caffe2torch.commands.evaluate.saliency import Truth, tally_map
from caffe2torch.commands.evaluate.scores import (
    TITLES,
    Tally,
    added,
    check_size,
    scores_of,
)
from caffe2torch.commands.launch import Processes
from caffe2torch.commands.run import maps
from caffe2torch.commands.run.engine import Engine
from caffe2torch.commands.run.files import ImageJob
from caffe2torch.commands.run.plan import Plan, make_plan
from caffe2torch.commands.run.predictor import Predictor
from caffe2torch.commands.run.request import Request
from caffe2torch.commands.run.results import Outcome, Prediction, Writer
from caffe2torch.commands.train.reports import Figures
from caffe2torch.commands.train.settings import Settings
from caffe2torch.compiler.pipeline import Conversion
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError
from caffe2torch.formats.images import read_classes
from caffe2torch.formats.masks import MaskReader
from caffe2torch.formats.pairing import paired
from caffe2torch.model.converted import preprocessing_of


def _request(folder: Path, settings: Settings) -> Request:
    return Request(
        folder=folder,
        images=[],
        out=Path(),
        outputs=[],
        every_input=False,
        scales=[1],
        overlay=False,
        raw=False,
        masks=settings.masks,
        first_class=0,
        labels=None,
        min_score=None,
        batch_size=None,
        device=None,
        **settings.image_options,
    )


def plan_for_folder(folder: Path, settings: Settings) -> Plan:
    return make_plan(_request(folder, settings))


def plan_for(conversion: Conversion, preprocessing: PreprocessingSpec) -> Plan:
    signature, steps = conversion.signature, preprocessing_of(preprocessing)
    outputs = signature.shown_by(preprocessing)
    request = _request(Path(), Settings())
    return Plan(request, signature, preprocessing, steps, outputs, [])


@dataclass(frozen=True)
class _Scorer(Writer):
    reader: MaskReader | None

    def finish(self, found: Prediction) -> Outcome:
        plan, mask = self.plan, self.masks[found.job.stem]
        height, width, _ = found.pixels.shape
        if self.reader:
            planes = maps.grayscale_maps(
                found.scales, (height, width), plan.preprocessing, plan.steps
            )
            levels = (planes.amax(0) * 255).round().byte().cpu().numpy()
            truth = self.reader.read(mask)
            check_size(mask, truth.levels, "its image", levels)
            return Outcome(tally=tally_map(levels, Truth(truth)))
        parts = maps.class_planes(
            found.scales, (height, width), plan.steps, plan.preprocessing.mirror
        )
        classes, wanted = maps.likeliest(parts).cpu().numpy(), read_classes(mask)
        check_size(mask, wanted, "its image", classes)
        return Outcome(
            tally=tally_classes(classes, wanted, mask, 0, len(found.scales[0]))
        )


class Validation:
    def __init__(self, plan: Plan, settings: Settings) -> None:
        assert settings.test_images and settings.test_masks
        pairs = paired(settings.test_images, settings.test_masks)
        self.jobs = [ImageJob(image, str(image)) for image, _ in pairs]
        masks: Mapping[str, Path] = {str(image): mask for image, mask in pairs}
        reader = None
        if plan.task == "map":
            reader = MaskReader(list(masks.values()), settings.foreground)
        self.plan, self.scorer = plan, _Scorer(plan, masks, reader)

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
