"""What a converted model takes and gives."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from caffe2torch.compiler.ir.graph import Graph
from caffe2torch.compiler.ir.kinds import OutputKind
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError, did_you_mean, dimensions, listing
from caffe2torch.formats.arrays import Shape
from caffe2torch.options import TakenAs

Task = TakenAs | Literal["boxes"]
_PLACEHOLDER = 3  # OpenPose declares 1x1, and its program sets the size
_PROVED = (OutputKind.PROBABILITIES, OutputKind.LOGITS)


def is_placeholder(size: Sequence[int] | None) -> bool:
    """Whether a declared height and width are too small to be meant for an image."""
    return bool(size and max(size) <= _PLACEHOLDER)


class Output(NamedTuple):
    name: str
    shape: tuple[int, ...]
    kind: OutputKind
    classes: int | None = None  # as in `Meaning`
    unsized: bool = False  # its height and width come from a placeholder

    @property
    def tasks(self) -> tuple[Task, ...]:
        """What its shape allows it to be, with the likeliest first."""
        if self.kind is OutputKind.BOXES:
            return ("boxes",)
        if self.kind in (OutputKind.LOSS, OutputKind.METRIC) or len(self.shape) < 2:
            return ()
        is_vector, channels = math.prod(self.shape[2:]) == 1, self.shape[1]
        has_pixels = len(self.shape) == 4
        if self.kind is OutputKind.CLASS_NUMBERS:
            return (
                ("classes",) if has_pixels and (self.unsized or not is_vector) else ()
            )
        allowed: dict[Task, bool] = {
            "scores": is_vector,
            "map": has_pixels and channels <= 2,
            "classes": has_pixels and channels > 1,
            "image": has_pixels and channels in (1, 3),
        }
        found = [task for task, fits in allowed.items() if fits]
        return tuple(sorted(found, key=lambda task: self.unsized and task == "scores"))

    @property
    def proved_task(self) -> Task | None:
        tasks = self.tasks
        if not tasks or self.kind in (OutputKind.BOXES, OutputKind.CLASS_NUMBERS):
            return tasks[0] if tasks else None
        if self.kind not in _PROVED or "scores" in tasks[1:]:
            return None
        # In a map, several sigmoids may as well be colours, or a detector's fields.
        has_sigmoids = tasks[0] == "scores" and self.classes is None
        is_clear = has_sigmoids or self.shape[1] == 1 or self.competes
        return tasks[0] if is_clear else None

    @property
    def competes(self) -> bool:
        """Whether its channels are the classes of one softmax."""
        return self.shape[1:2] == (self.classes,) != (1,)

    @property
    def is_dense(self) -> bool:
        return self.tasks[:1] in (("map",), ("classes",))


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Shape]
    outputs: dict[str, Output]
    places: dict[str, int]  # of every blob's last value, in running order
    fixed_size: bool

    def __post_init__(self) -> None:
        if self.has_placeholder:
            self.outputs.update(
                {k: x._replace(unsized=True) for k, x in self.outputs.items()}
            )

    @classmethod
    def of_graph(cls, graph: Graph) -> "Signature":
        tops = (top for layer in graph.tops for top in layer.tops)
        return cls(
            {value.name: value.shape for value in graph.inputs},
            {
                name: Output(name, value.shape, *graph.meanings[name])
                for name, value in graph.outputs.items()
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
                name: Output(
                    name,
                    tuple(map(int, x["shape"])),
                    OutputKind(x["kind"]),
                    x.get("classes") and int(x["classes"]),
                )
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
                name: {"shape": shape, "kind": kind.value}
                | ({"classes": classes} if classes else {})
                for name, shape, kind, classes, _ in self.outputs.values()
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
    def has_placeholder(self) -> bool:
        """Whether the image's declared size only stands in for a real one."""
        return (
            bool(self.images)
            and not self.fixed_size
            and is_placeholder(self.image_shape[2:])
        )

    def main_output(self, taken_as: Task | None = None) -> Output | None:
        """Boxes, else probabilities, else what is proved; of those, the last made."""

        def rank(output: Output) -> tuple[bool, ...]:
            is_final = output.kind in (
                OutputKind.PROBABILITIES,
                OutputKind.CLASS_NUMBERS,
            )
            task = output.proved_task
            if taken_as:
                return (
                    taken_as in output.tasks,
                    task == taken_as and is_final,
                    task in (None, taken_as),
                )
            return task == "boxes", bool(task) and is_final, bool(task)

        usable = [output for output in self.outputs.values() if output.tasks]
        return max(
            usable, key=lambda x: (rank(x), self.places.get(x.name, 0)), default=None
        )

    def shown_by(
        self, preprocessing: PreprocessingSpec, taken_as: Task | None = None
    ) -> list[Output]:
        """The outputs from which the result is made."""
        usable = [output for output in self.outputs.values() if output.tasks]
        # A preset's names do not bind a net that has none of them, and one result.
        renamed = len(usable) == 1 and self.places.keys().isdisjoint(
            preprocessing.outputs
        )
        if preprocessing.outputs and not renamed:
            return self.named(preprocessing.outputs)
        if preprocessing.every_output:
            return self.named([output.name for output in usable])
        return [main] if (main := self.main_output(taken_as)) else []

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
        alike = len({(output.shape[1:2], output.tasks) for output in found}) == 1
        if len(found) > 1 and not (alike and found[0].is_dense):
            raise ConversionError(
                f"{listing(names)} cannot be averaged, since they are not maps with "
                "equal channels. Choose one with --output."
            )
        return found
