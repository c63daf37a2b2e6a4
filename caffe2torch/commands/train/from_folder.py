"""From a converted folder, with its owner's edits, to a job that fine-tunes it."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from torch import nn

from caffe2torch.commands.run.plan import Plan
from caffe2torch.commands.train.augmented import AugmentedPairs
from caffe2torch.commands.train.copies import FolderCopy
from caffe2torch.commands.train.feed import Feed
from caffe2torch.commands.train.job import Job, Row, Timetable, find_start
from caffe2torch.commands.train.learning import tracking_norms
from caffe2torch.commands.train.mask_objective import Logits, MaskCriterion
from caffe2torch.commands.train.settings import Recipe, Settings
from caffe2torch.commands.train.updates import WarmupLR, averaging, make_optimizer
from caffe2torch.commands.train.validation import Validation, plan_for_folder
from caffe2torch.compiler.ir.kinds import OutputKind
from caffe2torch.compiler.structure.tree import Tree
from caffe2torch.errors import ConversionError, listing
from caffe2torch.formats.manifest import Manifest, reading_manifest
from caffe2torch.formats.pairing import paired
from caffe2torch.model.converted import load_model
from caffe2torch.model.reopening import reopen
from caffe2torch.options import Options
from caffe2torch.runtime.solver import Solver

_BATCH_SIZE = 4
_TRIAL_IMAGES = 8
_LEAST_MOMENTUM = 0.1
_LOSSES = {"main": 1.0, "iou": 1.0, "edge": 1.0}
_LOSS_TITLES = {
    "main": "cross-entropy",
    "iou": "IoU",
    "edge": "edge",
    "side": "cross-entropy of the side outputs",
}


def plan_tuning(
    folder: Path, recipe: Recipe, options: Options, settings: Settings
) -> Job:
    """Of the `options`, only `taken_as` and the weights of the losses count."""
    with reading_manifest(folder) as manifest:
        if manifest["options"]["optimize"]:
            raise ConversionError(
                f"{folder} was converted with --optimize, for inference only. Convert "
                "it again without that."
            )
        if options.taken_as:
            manifest["options"]["taken_as"] = options.taken_as
        record = _Record.of(manifest)
    if not (settings.images and settings.masks):
        raise ConversionError("Name the data to train on, with --images and --masks.")
    plan = plan_for_folder(folder, settings, options.taken_as)
    maps = _maps(plan, record.scored)
    sides = {"side": options.aux_weight} if len(maps) > len(plan.outputs) else {}
    losses = {k: x for k, x in {**_LOSSES, **options.losses, **sides}.items() if x}
    fixed = {"type": recipe.optimizer, "losses": losses}
    start = find_start(settings, Path(f"{folder.resolve().name}_tuned"), fixed)
    tests = [[Validation(plan, settings)]] if settings.test_images else []

    # Images that keep their own sizes go through the net one by one.
    batch, spec = settings.batch_size or _BATCH_SIZE, plan.preprocessing
    passes = batch if spec.size is None or spec.fit == "within" else 1
    pairs = paired(settings.images, settings.masks)
    dataset = AugmentedPairs(pairs, plan, batch // passes, recipe.augment)
    dataset.check_labels()
    epoch = len(pairs) / batch / int(os.environ.get("WORLD_SIZE", "1"))
    steps = settings.max_iter or math.ceil(recipe.epochs * epoch)
    timetable = Timetable(
        steps, passes, max(steps // 10, 25), snapshot=max(steps // 5, 500)
    )

    model = load_model(folder)
    copy = FolderCopy(folder, manifest, spec if settings.image_flags else None)
    copy.rehearse(model)
    held = _freeze(model, record, folder)
    net = Logits(model, len(plan.signature.inputs), maps, held).train()
    criterion = MaskCriterion(net.output_names, len(plan.outputs), losses)
    count = math.ceil(_TRIAL_IMAGES / dataset.batch_size)
    trial = map(Feed([dataset], 0).batch, range(count))
    optimizer = make_optimizer(net, criterion, recipe, trial)
    averaging(optimizer, passes)
    scheduler = WarmupLR(optimizer, recipe, steps)
    following = len(tracking_norms(model)) - len(held)
    rows = [
        ("data", f"{len(pairs):,} pairs, {batch} a batch, {spec.describe()}"),
        ("start", str(start.snapshot.path if start.snapshot else folder)),
        ("length", f"{steps:,} iterations, or {steps / epoch:.3g} epochs"),
        *_rows(recipe, scheduler, losses, plan),
        ("norms", f"{len(held)} keep their statistics" * bool(held)),
        ("norms", f"{following} follow the batch" * bool(following)),
        ("tests", "none; pass --test-images and --test-masks" * (not tests)),
    ]
    return Job(
        settings,
        start,
        timetable.asked(settings),
        record.name,
        model,
        Solver(net, criterion, optimizer, scheduler),
        [dataset],
        tests,
        copy.write,
        rows,
        partial(_tree_of, folder),
    )


class _Record(NamedTuple):
    """What the manifest says of training."""

    name: str
    scored: list[str]  # the outputs that the folder's own criterion reads
    frozen: set[str]  # the keys of weights
    settled: set[str]  # the paths of modules whose statistics are to stay

    @classmethod
    def of(cls, manifest: Manifest) -> "_Record":
        layers, fresh = manifest["layers"], set(manifest["initialized"])
        entries = [entry for layer in layers.values() for entry in layer["weights"]]
        learns = manifest["phase"] == "train" or manifest["options"]["trainable_norm"]
        modules = {layer["module"] for layer in layers.values()}
        return cls(
            str(manifest["class"]),
            list(manifest.get("criterion", {}).get("inputs", ())),
            {entry["key"] for entry in entries if not entry["lr_mult"]},
            set()
            if learns
            else modules - {x["module"] for k, x in layers.items() if k in fresh},
        )


def _freeze(model: nn.Module, record: _Record, folder: Path) -> list[nn.Module]:
    """Returns the norms that keep their statistics, as small batches need."""
    for key, weight in model.named_parameters(remove_duplicate=False):
        weight.requires_grad_(weight.requires_grad and key not in record.frozen)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise ConversionError(
            f"Every weight of {folder} is frozen. Remove `lr_mult: 0` from the layers "
            "that are to learn, and convert again."
        )
    norms = tracking_norms(model)
    for norm in norms.values():  # at Caffe's 0.001, they would lag a whole run behind
        norm.momentum = norm.momentum and max(norm.momentum, _LEAST_MOMENTUM)
    return [norm for path, norm in norms.items() if path in record.settled]


def _maps(plan: Plan, scored: list[str]) -> dict[str, bool]:
    """Whether each is probabilities: those that `run` shows, then the side outputs."""
    kinds = {output.kind for output in plan.outputs}
    is_level = plan.preprocessing.levels and kinds != {OutputKind.PROBABILITIES}
    if (
        kinds - {OutputKind.LOGITS, OutputKind.PROBABILITIES}
        or not plan.is_dense
        or is_level
        or plan.preprocessing.multi_label
    ):
        raise ConversionError(
            f"{listing(output.name for output in plan.outputs)} is not known to be the "
            "logits or probabilities of a mask. Convert with --output for such a blob, "
            "or write a solver file for a net with the right loss."
        )
    if plan.preprocessing.pyramid or plan.preprocessing.foreground:
        raise ConversionError(
            "This preset does not make one mask from one input, so only a solver file "
            "can say how its net is trained. Write one."
        )
    sides = (
        output
        for name, output in plan.signature.outputs.items()
        if name in scored
        and output.kind in (OutputKind.LOGITS, OutputKind.RAW)
        and (len(output.shape), output.shape[1:2]) == (4, plan.outputs[0].shape[1:2])
    )
    return {
        one.name: one.kind is OutputKind.PROBABILITIES
        for one in (*plan.outputs, *sides)
    }


def _rows(
    recipe: Recipe,
    scheduler: WarmupLR,
    losses: Mapping[str, float],
    plan: Plan,
) -> Iterator[Row]:
    optimizer = scheduler.optimizer
    group = optimizer.param_groups[0]
    rates = (
        f"learning rate {group['initial_lr']:g}, weight decay {group['weight_decay']:g}"
    )
    yield "optimizer", f"{type(optimizer).__name__}, {rates}"
    yield (
        "schedule",
        f"{recipe.schedule}, after {scheduler.warmup} iterations of warm-up",
    )
    yield "augment", ", ".join(recipe.augment) or "none"
    terms = (f"{weight:g} x {_LOSS_TITLES[name]}" for name, weight in losses.items())
    yield "loss", f"{' + '.join(terms)}, on {listing(x.name for x in plan.outputs)}"


def _tree_of(folder: Path) -> Tree | None:
    with suppress(ConversionError):  # it was edited, or needs a plug-in
        return reopen(folder).tree
    return None
