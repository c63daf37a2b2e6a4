"""Layers that fill their tops: from fillers, from a script's arrays, or from files."""

from collections.abc import Sequence

import numpy as np

from caffe2torch.commands.train.feed import Feed
from caffe2torch.commands.train.labels import LabelUse, label_uses
from caffe2torch.commands.train.nets import DATASETS
from caffe2torch.commands.train.settings import Settings
from caffe2torch.compat.engine.converted import Converted
from caffe2torch.compat.engine.steps import Step
from caffe2torch.compat.engine.supply import drawn
from caffe2torch.compiler.objective.objective import Objective
from caffe2torch.dialects.decisions import Dialect
from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Array
from caffe2torch.net.declared_shapes import stated_shapes
from caffe2torch.net.layer import Layer


class DataStep(Step):
    def __init__(self, source: Layer, dialect: Dialect, seed: int) -> None:
        super().__init__(source.name, source.type, source)
        self.source: Layer = source
        self.dialect, self.seed = dialect, seed


class DummyData(DataStep):
    """A constant is filled once, so that a script can put other values there."""

    def setup(self) -> None:
        fillers = self.source.fields.dummy_data_param.data_filler
        self.fillers = fillers * len(self.tops) if len(fillers) == 1 else fillers
        shapes = stated_shapes(self.source)
        if not shapes or len(self.fillers) not in (0, len(shapes)):
            raise self.source.error(
                "needs one shape and filler for all its tops, or one for each."
            )
        for top, shape in zip(self.tops, shapes, strict=True):
            top.reshape(*shape)
        self._fill(constants=True)

    def forward(self) -> None:
        self._fill(constants=False)

    def _fill(self, constants: bool) -> None:
        for top, filler in zip(self.tops, self.fillers, strict=False):
            if (filler.type == "constant") == constants:
                top.values.write(drawn(self.source, 0, filler, top.shape, self.dialect))


class MemoryData(DataStep):
    """Goes round the arrays of `net.set_input_arrays`."""

    def setup(self) -> None:
        p = self.source.fields.memory_data_param
        self.shapes = (p.batch_size, p.channels, p.height, p.width), (p.batch_size,)
        if len(self.tops) != 2 or 0 in self.shapes[0]:
            raise self.source.error(
                "needs two tops, and a batch_size, channels, height and width."
            )
        self.arrays: tuple[Array, ...] = ()
        self.at = 0
        for top, shape in zip(self.tops, self.shapes, strict=True):
            top.reshape(*shape)

    def take(self, data: Array, labels: Array) -> None:
        batch, *sample = self.shapes[0]
        if list(data.shape[1:]) != sample or labels.size != len(data):
            raise RuntimeError(
                f"The data must be N samples of {tuple(sample)} with N labels, not "
                f"{data.shape} with {labels.shape}."
            )
        if len(data) % batch or not len(data):
            raise RuntimeError(f"The samples must fill whole batches of {batch}.")
        self.arrays, self.at = (data, np.reshape(labels, -1)), 0

    def forward(self) -> None:
        if not self.arrays:
            raise self.source.error("has no data. Call `set_input_arrays` first.")
        end = self.at + self.shapes[0][0]
        for top, shape, array in zip(self.tops, self.shapes, self.arrays, strict=True):
            top.reshape(*shape)
            top.values.write(array[self.at : end])
        self.at = end % len(self.arrays[0])


class FileData(DataStep):
    """One of the data layers of `train`. Those with one seed stay in step."""

    def setup(self) -> None:
        source = self.source
        if source.type not in DATASETS:
            raise source.error(
                "is not a data layer that can be read here. Use an Input layer, a "
                f"Python layer, MemoryData, or one of {', '.join(DATASETS)}."
            )
        source.fields.forget_reads()
        try:
            self.dataset = DATASETS[source.type](source, Settings())
        except ConversionError as error:  # whose remedy may be an option of `train`
            cause, option, _ = str(error).partition("Say where to look with --path")
            raise ConversionError(cause + "Correct the path." * bool(option)) from None
        if not len(self.dataset):
            raise source.error("has no samples to read. Check its source.")
        self.feed, self.number = Feed([self.dataset], self.seed), 0
        for top, sample in zip(self.tops, self.dataset[0].values(), strict=True):
            top.reshape(self.dataset.batch_size, *sample.shape)

    def forward(self) -> None:
        batch = self.feed.batch(self.number)
        self.number += 1
        for top, name in zip(self.tops, self.top_names, strict=True):
            top.values.set(batch[name])


def explain_masks(steps: Sequence[Step]) -> None:
    """Tell the layers that read masks what their losses expect, as `train` does."""
    readers = [step for step in steps if isinstance(step, FileData)]
    uses: dict[str, LabelUse] = {}
    for step in steps if readers else ():
        if isinstance(step, Converted) and step.source.traits.loss:
            graph, _ = step.graph([blob.shape for blob in step.bottoms])
            uses = label_uses(Objective(graph, ())) | uses
    for reader in readers:
        tops = zip(reader.top_names, reader.tops, strict=True)
        masks = (name for name, top in tops if len(top.shape) > 2 and name in uses)
        reader.dataset.labels = {name: uses[name] for name in masks}


DATA_STEPS: dict[str, type[DataStep]] = {
    "DummyData": DummyData,
    "MemoryData": MemoryData,
}
