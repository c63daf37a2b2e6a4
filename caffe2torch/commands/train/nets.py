"""A solver's nets, each converted and joined to its data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from caffe2torch.commands.train.databases import Hdf5Data, LmdbData
from caffe2torch.commands.train.datasets import Samples
from caffe2torch.commands.train.image_lists import (
    ImageData,
    ImageLabelmapData,
    ImageSegData,
)
from caffe2torch.commands.train.labels import label_uses
from caffe2torch.commands.train.pairs import Pairs
from caffe2torch.commands.train.settings import Settings
from caffe2torch.compiler.lowering.registry import Registry
from caffe2torch.compiler.objective.objective import ends_of
from caffe2torch.compiler.pipeline import Conversion, prepare_training
from caffe2torch.errors import ConversionError, listing
from caffe2torch.net.layer import Layer
from caffe2torch.net.net import Net
from caffe2torch.options import Options

DATASETS: dict[str, Callable[[Layer, Settings], Samples]] = {
    "ImageData": ImageData,
    "ImageSegData": ImageSegData,
    "ImageLabelmapData": ImageLabelmapData,
    "Data": LmdbData,
    "HDF5Data": Hdf5Data,
}


@dataclass(frozen=True)
class FedNet:
    conversion: Conversion
    datasets: Sequence[Samples]


def open_datasets(nets: Sequence[Net], settings: Settings) -> list[list[Samples]]:
    """Each net's data layers. One error names all that is wrong with any of them."""
    opened: list[list[Samples]] = [[] for _ in nets]
    faults = []
    for net, datasets in zip(nets, opened, strict=True):
        for layer in net.flow.upstream(net.outputs(ends_of(net))):
            try:
                if layer.is_input:
                    datasets.append(_open(layer, settings))
            except ConversionError as error:
                faults.append(str(error))
    if faults:
        raise ConversionError("\n".join(dict.fromkeys(faults)))
    return opened


def _open(layer: Layer, settings: Settings) -> Samples:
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


def with_own_data(
    net: Net,
    datasets: list[Samples],
    weights: Path | None,
    options: Options,
    registry: Registry,
) -> FedNet:
    """The first samples give the shapes that the prototxt leaves open."""
    shapes = {
        name: (dataset.batch_size, *array.shape)
        for dataset in datasets
        for name, array in dataset[0].items()
    }
    conversion = prepare_training(
        net, weights, replace(options, input_shapes=shapes), registry
    )
    assert conversion.objective
    if unfed := [
        v.name for v in conversion.objective.graph.inputs if v.name not in shapes
    ]:
        raise ConversionError(
            f"{net.file} has no loss layer, so no data layer gives {listing(unfed)}. "
            "Add one, or pass --images and --masks."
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
    return FedNet(conversion, datasets)


def with_pairs(
    net: Net,
    folders: tuple[Path, Path],
    weights: Path | None,
    options: Options,
    registry: Registry,
    settings: Settings,
) -> FedNet:
    conversion = prepare_training(net, weights, options, registry)
    assert conversion.objective
    return FedNet(conversion, [Pairs(*folders, conversion.objective, settings)])
