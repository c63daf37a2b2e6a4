"""What a converted model takes and gives."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from caffe2torch.compiler.ir.graph import BOXES, CLASS_NUMBERS, Graph
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError, did_you_mean, dimensions, listing
from caffe2torch.formats.arrays import Shape

Task = Literal["map", "segmentation", "classes", "boxes"]


class Output(NamedTuple):
    name: str
    shape: tuple[int, ...]
    kind: str

    @property
    def task(self) -> Task | None:
        """What the output is for, if it can be shown at all."""
        if self.kind == BOXES:
            return "boxes"
        if self.kind in ("a loss", "a metric") or len(self.shape) < 2:
            return None
        numbers = self.kind == CLASS_NUMBERS
        if math.prod(self.shape[2:]) == 1:
            return None if numbers else "classes"
        if len(self.shape) != 4:
            return None
        return "segmentation" if numbers or self.shape[1] > 2 else "map"

    @property
    def is_dense(self) -> bool:
        return self.task in ("map", "segmentation")


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Shape]
    outputs: dict[str, Output]
    places: dict[str, int]  # of every blob's last value, in running order
    fixed_size: bool

    @classmethod
    def of_graph(cls, graph: Graph) -> "Signature":
        tops = (top for layer in graph.tops for top in layer.tops)
        return cls(
            {value.name: value.shape for value in graph.inputs},
            {
                name: Output(name, graph.outputs[name].shape, kind)
                for name, kind in graph.output_kinds().items()
            },
            {top.name: at for at, top in enumerate(tops)},
            any(
                node.role == "check" or node.is_module("FlattenTo")
                for node in graph.nodes
            ),
        )

    @classmethod
    def of_manifest(cls, manifest: Mapping[str, Any]) -> "Signature":
        tops = (top for layer in manifest["layers"].values() for top in layer["tops"])
        return cls(
            {k: tuple(map(int, x["shape"])) for k, x in manifest["inputs"].items()},
            {
                name: Output(name, tuple(map(int, x["shape"])), str(x["kind"]))
                for name, x in manifest["outputs"].items()
            },
            {top["blob"]: at for at, top in enumerate(tops)},
            bool(manifest["fixed_size"]),
        )

    def record(self) -> dict[str, Any]:
        """Its part of the manifest."""
        return {
            "inputs": {name: {"shape": shape} for name, shape in self.inputs.items()},
            "outputs": {
                name: {"shape": shape, "kind": kind}
                for name, shape, kind in self.outputs.values()
            },
            "fixed_size": self.fixed_size,
        }

    @property
    def images(self) -> list[str]:
        """The inputs that could take one."""
        return [k for k, x in self.inputs.items() if len(x) == 4 and x[1] in (1, 3)]

    @property
    def image_shape(self) -> tuple[int, ...]:
        if not self.images:
            taken = ", ".join(map(dimensions, self.inputs.values()))
            raise ConversionError(
                "An image needs an input of N x 1 or 3 x H x W, but the net takes "
                f"{taken or 'none'}. Prepare its inputs yourself, and call it in "
                "Python."
            )
        return self.inputs[self.images[0]]

    @property
    def main_output(self) -> Output | None:
        """Boxes if there are any, else probabilities; and of those, the last made."""

        def rank(output: Output) -> tuple[bool, bool, int]:
            kind, place = output.kind, self.places.get(output.name, 0)
            return kind == BOXES, kind in ("probabilities", CLASS_NUMBERS), place

        return max((o for o in self.outputs.values() if o.task), key=rank, default=None)

    def shown_by(self, preprocessing: PreprocessingSpec) -> list[Output]:
        """The outputs from which the result is made."""
        usable = [output for output in self.outputs.values() if output.task]
        # A preset's names do not bind a net that has none of them, and one result.
        renamed = len(usable) == 1 and self.places.keys().isdisjoint(
            preprocessing.outputs
        )
        if preprocessing.outputs and not renamed:
            return self.named(preprocessing.outputs)
        if preprocessing.every_output:
            return self.named([output.name for output in usable])
        return [main] if (main := self.main_output) else []

    def named(self, names: Sequence[str]) -> list[Output]:
        for name in names:
            if name not in self.outputs:
                remedy = (
                    "Convert again with the same --preset, or with --output for it."
                    if name in self.places
                    else "Check --preset, or choose among those with --output."
                    + did_you_mean(name, self.outputs)
                )
                raise ConversionError(
                    f"The result is to come from {name!r}, but the model returns only "
                    f"{listing(self.outputs)}. {remedy}"
                )
        found = [self.outputs[name] for name in names]
        alike = len({(output.shape[1:2], output.task) for output in found}) == 1
        if len(found) > 1 and not (alike and found[0].is_dense):
            raise ConversionError(
                f"{listing(names)} cannot be averaged, since they are not maps with "
                "equal channels. Choose one with --output."
            )
        return found
