"""From a converted folder, with its owner's edits, to a job that fine-tunes it."""

import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import nn

from caffe2torch.commands.run.plan import Plan
from caffe2torch.commands.train.augmented import AugmentedPairs
from caffe2torch.commands.train.job import Job, Row, Timetable, find_start
from caffe2torch.commands.train.recipe import (
    Logits,
    MaskCriterion,
    WarmupLR,
    averaging,
    make_optimizer,
)
from caffe2torch.commands.train.settings import Recipe, Settings
from caffe2torch.commands.train.snapshots import STATE_FILE, State, write_state
from caffe2torch.commands.train.validation import Validation, plan_for_folder
from caffe2torch.compiler.emit.output import CHECKPOINTS
from caffe2torch.compiler.emit.preprocess_file import write_preprocess
from caffe2torch.compiler.ir.kinds import OutputKind
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.compiler.structure.tree import Tree
from caffe2torch.errors import ConversionError, listing
from caffe2torch.formats.manifest import (
    MANIFEST_FILE,
    WEIGHTS_FILE,
    Manifest,
    reading_manifest,
)
from caffe2torch.formats.pairing import paired
from caffe2torch.formats.writing import checksum
from caffe2torch.model.converted import load_model
from caffe2torch.model.reopening import reopen
from caffe2torch.options import Options
from caffe2torch.runtime.solver import Solver

_BATCH_SIZE = 4
_LOSSES = {"main": 1.0, "iou": 1.0, "edge": 1.0}
_LOSS_TITLES = {
    "main": "cross-entropy",
    "iou": "IoU",
    "edge": "edge",
    "side": "cross-entropy of the side outputs",
}
_COPIED = (
    ".py",
    ".prototxt",
    ".npy",
)  # at any size; other files only if they are small
_MOST_BYTES = 1 << 24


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
        scored = list(manifest.get("criterion", {}).get("inputs", ()))
        entries = [x for layer in manifest["layers"].values() for x in layer["weights"]]
        frozen = {entry["key"] for entry in entries if not entry["lr_mult"]}
        name = str(manifest["class"])
    if not (settings.images and settings.masks):
        raise ConversionError("Name the data to train on, with --images and --masks.")
    plan = plan_for_folder(folder, settings, options.taken_as)
    maps = _maps(plan, scored)
    sides = {"side": options.aux_weight} if len(maps) > len(plan.outputs) else {}
    losses = {k: x for k, x in {**_LOSSES, **options.losses, **sides}.items() if x}
    fixed = {"type": recipe.optimizer, "losses": losses}
    start = find_start(settings, Path(f"{folder.resolve().name}_tuned"), fixed)

    # Images that keep their own sizes go through the net one by one.
    batch, spec = settings.batch_size or _BATCH_SIZE, plan.preprocessing
    passes = batch if spec.size is None or spec.fit == "within" else 1
    pairs = paired(settings.images, settings.masks)
    dataset = AugmentedPairs(
        pairs, plan, batch // passes, recipe.augment, settings.foreground
    )
    dataset.check_labels()
    epoch = len(pairs) / batch / int(os.environ.get("WORLD_SIZE", "1"))
    steps = settings.max_iter or math.ceil(recipe.epochs * epoch)
    timetable = Timetable(
        steps, passes, max(steps // 10, 25), snapshot=max(steps // 5, 500)
    ).asked(settings)

    model = load_model(folder)
    for key, weight in model.named_parameters(remove_duplicate=False):
        weight.requires_grad_(weight.requires_grad and key not in frozen)
    if not (weights := [w for w in model.parameters() if w.requires_grad]):
        raise ConversionError(
            f"Every weight of {folder} is frozen. Remove `lr_mult: 0` from the layers "
            "that are to learn, and convert again."
        )
    net = Logits(model, len(plan.signature.inputs), maps).train()
    criterion = MaskCriterion(net.output_names, len(plan.outputs), losses)
    optimizer = make_optimizer(weights, recipe)
    averaging(optimizer, passes)
    rows = [
        ("data", f"{len(pairs):,} pairs, {batch} a batch, {spec.describe()}"),
        ("start", str(start.snapshot.path if start.snapshot else folder)),
        ("length", f"{steps:,} iterations, or {steps / epoch:.3g} epochs"),
        *_rows(recipe, optimizer, losses, plan),
        (
            "tests",
            "none; pass --test-images and --test-masks" * (not settings.test_images),
        ),
    ]
    copy = _Copy(_files_of(folder), manifest, spec if settings.image_flags else None)
    if checksum(folder / "model.py") != manifest.get("files", {}).get("model.py"):
        copy.rehearse(model, folder)
    return Job(
        settings,
        start,
        timetable,
        name,
        model,
        Solver(net, criterion, optimizer, WarmupLR(optimizer, recipe, steps)),
        [dataset],
        [[Validation(plan, settings)]] if settings.test_images else [],
        copy.write,
        rows,
        partial(_tree_of, folder),
    )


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
    optimizer: torch.optim.Optimizer,
    losses: Mapping[str, float],
    plan: Plan,
) -> Iterator[Row]:
    group = optimizer.param_groups[0]
    rates = f"learning rate {group['lr']:g}, weight decay {group['weight_decay']:g}"
    yield "optimizer", f"{type(optimizer).__name__}, {rates}"
    yield "schedule", f"{recipe.schedule}, after a warm-up of {recipe.warmup:.0%}"
    yield "augment", ", ".join(recipe.augment) or "none"
    terms = (f"{weight:g} x {_LOSS_TITLES[name]}" for name, weight in losses.items())
    yield "loss", f"{' + '.join(terms)}, on {listing(x.name for x in plan.outputs)}"


def _tree_of(folder: Path) -> Tree | None:
    with suppress(ConversionError):  # it was edited, or needs a plug-in
        return reopen(folder).tree
    return None


def _files_of(folder: Path) -> dict[str, bytes]:
    """The code, and what else it may read."""
    return {
        path.name: path.read_bytes()
        for path in folder.iterdir()
        if path.is_file()
        and path.name not in (MANIFEST_FILE, STATE_FILE)
        and path.suffix not in (*CHECKPOINTS, ".caffemodel", ".onnx")
        and path.name[0] != "."
        and (path.suffix in _COPIED or path.stat().st_size <= _MOST_BYTES)
    }


@dataclass(frozen=True)
class _Copy:
    """The folder as it was at the start, which each snapshot repeats."""

    files: Mapping[str, bytes]
    manifest: Manifest
    preprocessing: PreprocessingSpec | None  # if it is not the folder's own

    def write(self, folder: Path, _: State) -> Manifest:
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        if not self.preprocessing:
            return self.manifest
        write_preprocess(self.preprocessing, self.manifest["class"], folder)
        return {**self.manifest, "preprocessing": self.preprocessing.record()}

    def rehearse(self, model: nn.Module, origin: Path) -> None:
        """An edited `load()` must bring back the weights of a snapshot, all of them."""
        state = model.state_dict(keep_vars=True)
        moved = {tensor: tensor.detach() + 1 for tensor in state.values()}
        state = {key: moved[tensor] for key, tensor in state.items()}
        with (
            tempfile.TemporaryDirectory() as trial,
            suppress(ConversionError, KeyError),
        ):
            self.write(Path(trial), state)
            write_state(state, Path(trial, WEIGHTS_FILE))
            loaded = load_model(Path(trial)).state_dict()
            if all(loaded[key].equal(tensor) for key, tensor in state.items()):
                return
        raise ConversionError(
            f"`load()` in {origin / 'model.py'} would not load a snapshot whole. Make "
            f"it read all weights from the {WEIGHTS_FILE} beside it, as its last step, "
            "and build any new layer in `__init__`."
        )
