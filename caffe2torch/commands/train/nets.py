"""A solver's nets, each converted and joined to its data."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from caffe2torch.commands.train.databases import Hdf5Data, LmdbData
from caffe2torch.commands.train.datasets import LayerSamples
from caffe2torch.commands.train.image_lists import (
    ImageData,
    ImageLabelmapData,
    ImageSegData,
)
from caffe2torch.commands.train.labels import label_uses
from caffe2torch.commands.train.pairs import Pairs
from caffe2torch.commands.train.paths import Paths
from caffe2torch.commands.train.settings import Settings
from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.lowering.plugins import registry_with
from caffe2torch.compiler.lowering.registry import Registry
from caffe2torch.compiler.objective.objective import ends_of
from caffe2torch.compiler.pipeline import prepare_training
from caffe2torch.errors import ConversionError, listing
from caffe2torch.formats.files import open_file
from caffe2torch.formats.message import Message
from caffe2torch.net.layer import Layer
from caffe2torch.net.net import Net
from caffe2torch.net.solver import NetSource, SolverSpec, in_state
from caffe2torch.options import Options

DATASETS: dict[str, Callable[[Layer, Settings], LayerSamples]] = {
    "ImageData": ImageData,
    "ImageSegData": ImageSegData,
    "ImageLabelmapData": ImageLabelmapData,
    "Data": LmdbData,
    "HDF5Data": Hdf5Data,
}


@dataclass(frozen=True)
class FedNet:
    conversion: Conversion
    datasets: Sequence[LayerSamples]


def solver_nets(
    spec: SolverSpec, options: Options, settings: Settings
) -> tuple[FedNet, list[tuple[FedNet, int]]]:
    """The net to train, and each test net with its number of batches.

    One error names all that is lacking.
    """
    paths = Paths(settings.paths.rules, searches=True)
    opener = _Opener(replace(settings, paths=paths), registry_with(options.plugins))
    with opener.noting_faults():
        weights = settings.weights or spec.weights(paths.find)
        if weights and not weights.is_dir():
            open_file(weights)
        opener.weights = weights
    net = opener.fed(spec.train_net(), options, settings.images, settings.masks)
    testing = replace(
        options, phase="test", init_missing=True, losses={}, aux_from=None
    )
    tests = [
        (test, count or len(test.datasets[0]))
        for source, count in _test_sources(spec, settings)
        if (
            test := opener.fed(
                source, testing, settings.test_images, settings.test_masks
            )
        )
    ]
    faults = [paths.advice()] * bool(paths.guesses) + list(opener.faults)
    if faults or not net:
        raise ConversionError("\n".join(faults))
    return net, tests


def _test_sources(spec: SolverSpec, settings: Settings) -> list[tuple[NetSource, int]]:
    """With --test-images the number of batches is 0, for all of them."""
    interval = settings.test_interval or spec.fields.test_interval
    sources = spec.test_nets() if interval else []
    if settings.test_images:
        blank = Message(spec.fields.train_state.descriptor)
        return [
            (sources[0][0] if sources else replace(spec.train_net(), state=blank), 0)
        ]
    # With --images they would test on the data of the net's authors.
    return [one for one in sources if one[1] and not settings.images]


class _Opener:
    """Goes on past each fault, as far as the next step does not need the last."""

    def __init__(self, settings: Settings, registry: Registry) -> None:
        self.settings, self.registry = settings, registry
        self.weights: Path | None = None
        self.faults: dict[str, None] = {}

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        try:
            yield
        except ConversionError as error:
            self.faults[str(error)] = None

    def fed(
        self,
        source: NetSource,
        options: Options,
        images: Path | None,
        masks: Path | None,
    ) -> FedNet | None:
        with self.noting_faults():
            net = source.read(options, self.registry.traits, self.settings.paths.find)
            options = in_state(options, source.state)
            if not (images and masks):
                return self._with_own_data(net, options)
            conversion = prepare_training(net, self.weights, options, self.registry)
            pairs = Pairs(images, masks, conversion, self.settings)
            pairs.check_labels()
            return FedNet(conversion, [pairs])
        return None

    def _with_own_data(self, net: Net, options: Options) -> FedNet | None:
        """The first samples give the shapes that the prototxt leaves open."""
        layers = [x for x in net.flow.upstream(net.outputs(ends_of(net))) if x.is_input]
        datasets, shapes = [], {}
        for layer in layers:
            with self.noting_faults():
                dataset = _open(layer, self.settings)
                for name, array in dataset[0].items():
                    shapes[name] = (dataset.batch_size, *array.shape)
                datasets.append(dataset)
        if len(datasets) < len(layers):
            # A shape that only the data could give is no further fault.
            try:
                prepare_training(net, self.weights, options, self.registry)
            except ConversionError as error:
                if "--input-shape" not in str(error):
                    raise
            return None
        options = replace(options, input_shapes=shapes)
        conversion = prepare_training(net, self.weights, options, self.registry)
        _join(conversion, datasets)
        return FedNet(conversion, datasets)


def _open(layer: Layer, settings: Settings) -> LayerSamples:
    if layer.type not in DATASETS:
        raise layer.error(
            "is not a data layer that `train` can read. Pass --images and --masks, or "
            f"use one of {', '.join(DATASETS)}."
        )
    layer.fields.forget_reads()
    dataset = DATASETS[layer.type](layer, settings)
    if not len(dataset):
        raise layer.error("has no samples to read. Check its source.")
    return dataset


def _join(conversion: Conversion, datasets: Sequence[LayerSamples]) -> None:
    """Tell each dataset what the losses expect of it, and see that it can give that."""
    assert conversion.objective
    needed = [value.name for value in conversion.objective.graph.inputs]
    given = {name for dataset in datasets for name in dataset.names}
    if unfed := [name for name in needed if name not in given]:
        raise ConversionError(
            f"{conversion.net.file} has no loss layer, so no data layer gives "
            f"{listing(unfed)}. Add one, or pass --images and --masks."
        )
    labels = label_uses(conversion.objective)
    seen = {value.name for value in conversion.tree.graph.inputs}
    images = [one for one in datasets if seen.intersection(one.names)]
    for dataset in datasets:
        dataset.labels = labels
        if images and len(dataset) not in map(len, images):
            raise dataset.layer.error(
                f"has {len(dataset)} labels for the {len(images[0])} samples of "
                f"{images[0].layer.name!r}, so the two would fall out of step. Give "
                "both lists the same pairs, in the same order."
            )
        dataset.check_tops(needed)
        dataset.check_labels()
