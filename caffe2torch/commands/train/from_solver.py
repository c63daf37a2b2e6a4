"""From a solver file to a job that is ready to run. Nothing is written here."""

from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import cast

from caffe2torch.commands.train.caffe_state import caffe_histories
from caffe2torch.commands.train.evaluation import Evaluation
from caffe2torch.commands.train.job import Job, Row, Start, Test, Timetable, find_start
from caffe2torch.commands.train.nets import FedNet, solver_nets
from caffe2torch.commands.train.preprocessing import preprocessing_of_net
from caffe2torch.commands.train.settings import Settings
from caffe2torch.commands.train.snapshots import State
from caffe2torch.commands.train.validation import Validation, plan_for
from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.emit.output import write_code
from caffe2torch.compiler.folders import CAFFEMODEL_FILE
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError, listing, printable
from caffe2torch.formats.files import open_file
from caffe2torch.formats.manifest import Manifest
from caffe2torch.formats.message import Entry
from caffe2torch.formats.solverstate import learned_net, read_solverstate
from caffe2torch.model.loading import instantiate_solver
from caffe2torch.model.to_caffe import has_way_back, write_caffemodel
from caffe2torch.net.solver import SolverSpec, read_solver
from caffe2torch.options import Options
from caffe2torch.runtime.optimizers import CaffeOptimizer

_FIXED = ("aux_from", "aux_weight", "trainable_norm", "losses")


def plan_job(solver: Path, options: Options, settings: Settings) -> Job:
    _check_settings(settings)
    spec = read_solver(solver, options.defines)
    if settings.max_iter:
        spec = replace(spec, fields=spec.fields.copy())
        spec.fields.entries["max_iter"] = [Entry(settings.max_iter, 0)]
    if not (p := spec.fields).max_iter:
        raise spec.error("max_iter", "training needs a max_iter. Or pass --max-iter.")
    fixed = {"type": spec.rule, **{name: options.record()[name] for name in _FIXED}}
    start = find_start(settings, _default_folder(spec), fixed, max(p.random_seed, 0))
    if start.snapshot and start.snapshot.caffemodel:
        options = replace(options, set_blobs={})  # they have been trained since
        settings = replace(settings, weights=start.snapshot.path)
    given = start.snapshot
    if state := open_file(given.path) if given and given.path.is_file() else None:
        options = replace(options, set_blobs={})
        settings = replace(
            settings, weights=learned_net(read_solverstate(state), state)
        )
    net, test_nets = solver_nets(spec, options, settings)
    conversion = net.conversion
    preprocessing = preprocessing_of_net(conversion, options, settings)
    tests: list[list[Test]] = [
        [Evaluation(test, count, conversion, start.seed, settings.workers)]
        for test, count in test_nets
    ]
    lacks_tests = bool(p.test_interval) and any(p.test_iter) and not tests
    advice = "none; pass --test-images and --test-masks for them" * lacks_tests
    if settings.test_images and preprocessing:
        if plan := plan_for(conversion, preprocessing):
            tests[0].append(Validation(plan, settings))
        else:
            advice = "only the losses; for scores, pass --as map or --as classes"
    made = instantiate_solver(conversion, spec)
    if given and state:
        names = cast(CaffeOptimizer, made.optimizer).histories
        given = replace(given, histories=caffe_histories(state, conversion, names))
        start = replace(start, snapshot=given)
    timetable = Timetable(**{x.name: getattr(p, x.name) for x in fields(Timetable)})
    return Job(
        settings,
        start,
        timetable.asked(settings),
        conversion.tree.root.name,
        made.model,
        made,
        net.datasets,
        tests,
        partial(_write_model, conversion, preprocessing),
        [*_rows(net, start), ("tests", advice)],
        lambda: conversion.tree,
        conversion.require_criterion(),
        p.device_id if p.solver_mode == "GPU" else None,
        "Lower base_lr, or set clip_gradients.",
    )


def _check_settings(settings: Settings) -> None:
    if settings.size:
        raise ConversionError(
            "--size goes with a converted folder. With a solver file, edit the data "
            "layer, or give --input-shape."
        )
    changes = set(settings.image_flags) - {"--preset"}
    if not settings.images and (changes or settings.mirror):
        raise ConversionError(
            "--mean, --mirror and their like go with --images. For the net's own data, "
            "edit its transform_param."
        )


def _default_folder(spec: SolverSpec) -> Path:
    """Only the prefix's last part: the rest is a folder of the file's author."""
    name = PureWindowsPath(printable(spec.fields.snapshot_prefix)).name.strip("._")
    return Path(name or f"{spec.file.path.stem}_snapshots")


def _rows(net: FedNet, start: Start) -> Iterator[Row]:
    conversion = net.conversion
    if dataset := max(net.datasets, key=len, default=None):
        yield "data", f"{len(dataset):,} samples, {dataset.batch_size} a batch"
    assert conversion.objective
    yield from (("loss", line) for line in conversion.objective.describe())
    if start.snapshot:
        yield "start", str(start.snapshot.path)
        return
    yield "start", str(conversion.weights.file or "the fillers")
    fixed = conversion.supply.fixed
    for kind in dict.fromkeys(fixed.values()):
        yield kind, listing(layer.key for layer in fixed if fixed[layer] == kind)
    if conversion.weights.file:
        yield (
            "untrained",
            listing(x.key for x in conversion.initialized if x not in fixed),
        )


def _write_model(
    conversion: Conversion,
    preprocessing: PreprocessingSpec | None,
    folder: Path,
    state: State,
) -> Manifest:
    if has_way_back(conversion):
        arrays = {
            key: state[key].detach().cpu().numpy() for key in conversion.tree.weights
        }
        write_caffemodel(conversion, arrays, folder / CAFFEMODEL_FILE)
    return write_code(conversion, preprocessing, folder)
