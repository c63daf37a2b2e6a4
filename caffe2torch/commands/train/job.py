"""From a solver file to a job that is ready to run. Nothing is written here."""

from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from caffe2torch.commands.train.nets import (
    FedNet,
    open_datasets,
    with_own_data,
    with_pairs,
)
from caffe2torch.commands.train.settings import Settings
from caffe2torch.commands.train.snapshots import (
    Snapshot,
    fixed_options,
    latest_snapshot,
    read_snapshot,
)
from caffe2torch.compiler.lowering.plugins import registry_with
from caffe2torch.errors import ConversionError, printable
from caffe2torch.formats.message import Entry, Message
from caffe2torch.net.solver import SolverSpec, read_solver
from caffe2torch.options import Options


@dataclass(frozen=True)
class Job:
    spec: SolverSpec
    settings: Settings
    folder: Path
    seed: int
    start: Snapshot | None
    net: FedNet
    tests: list[tuple[FedNet, int]]  # each with its number of batches


def plan_job(solver: Path, options: Options, settings: Settings) -> Job:
    spec = read_solver(solver, options.defines)
    if settings.max_iter:
        spec = replace(spec, fields=spec.fields.copy())
        spec.fields.entries["max_iter"] = [Entry(settings.max_iter, 0)]
    if not spec.fields.max_iter:
        raise spec.error("max_iter", "training needs a max_iter. Or pass --max-iter.")
    folder = settings.folder or _default_folder(spec)
    start = _start(folder, settings, fixed_options(spec, options))
    weights = (start and start.caffemodel) or settings.weights
    weights = weights or spec.weights(settings.find)
    seed = start.seed if start else max(spec.fields.random_seed, 0)
    seed = seed if settings.seed is None else settings.seed
    return Job(
        spec, settings, folder, seed, start, *_nets(spec, weights, options, settings)
    )


def _default_folder(spec: SolverSpec) -> Path:
    """Only the prefix's last part: the rest is a folder of the file's author."""
    name = PureWindowsPath(printable(spec.fields.snapshot_prefix)).name.strip("._")
    return Path(name or f"{spec.file.path.stem}_snapshots")


def _start(
    folder: Path, settings: Settings, expected: dict[str, object]
) -> Snapshot | None:
    latest = latest_snapshot(folder)
    given = settings.snapshot
    continues = given.parent.resolve() == folder.resolve() if given else settings.resume
    if latest and not continues:
        raise ConversionError(
            f"{printable(folder)} holds the snapshots of an earlier run. Continue it "
            "with --resume, or choose another folder with -o."
        )
    path = given or latest
    return read_snapshot(path, expected) if path else None


def _nets(
    spec: SolverSpec, weights: Path | None, options: Options, settings: Settings
) -> tuple[FedNet, list[tuple[FedNet, int]]]:
    testing = replace(
        options, phase="test", init_missing=True, losses={}, aux_from=None
    )
    registry = registry_with(options.plugins)
    sources = spec.test_nets() if spec.fields.test_interval else []
    if not settings.test_images:
        sources = [(source, count) for source, count in sources if count]
    if settings.test_images:
        blank = Message(spec.fields.train_state.descriptor)
        sources = sources[:1] or [(replace(spec.train_net(), state=blank), 0)]
    elif settings.images:
        sources = []  # they would test on the data of the net's authors
    net = spec.train_net().read(options, registry.traits, settings.find)
    tests = [
        source.read(testing, registry.traits, settings.find) for source, _ in sources
    ]
    own = [net] * (not settings.images) + tests * (not settings.test_images)
    datasets = iter(open_datasets(own, settings))

    if settings.images and settings.masks:
        fed = with_pairs(
            net, (settings.images, settings.masks), weights, options, registry, settings
        )
    else:
        fed = with_own_data(net, next(datasets), weights, options, registry)
    if settings.test_images and settings.test_masks:
        folders = (settings.test_images, settings.test_masks)
        test = with_pairs(tests[0], folders, weights, testing, registry, settings)
        return fed, [(test, len(test.datasets[0]))]
    return fed, [
        (with_own_data(test, next(datasets), weights, testing, registry), count)
        for test, (_, count) in zip(tests, sources, strict=True)
    ]
