"""What a model's result is: proved by the net, or told by the user or a preset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from caffe2torch.compiler.ir.graph import Graph, Value
from caffe2torch.compiler.ir.kinds import Meaning, OutputKind
from caffe2torch.compiler.preprocessing.presets import preset
from caffe2torch.compiler.preprocessing.signature import Output, Signature, Task
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.options import Options

_NEEDS = {
    "map": "N x 1 or 2 x H x W",
    "classes": "N x C x H x W, with C above 1",
    "scores": "N x C",
    "image": "N x 1 or 3 x H x W",
}


class Result(NamedTuple):
    task: Task | None  # None where that has to be asked
    outputs: list[Output]  # which it is made from


def result_of(
    signature: Signature,
    preprocessing: PreprocessingSpec,
    taken_as: Task | None,
    names: Sequence[str] = (),
) -> Result:
    """`taken_as` is `--as`, and `names` are the outputs that the user chose."""
    outputs = signature.named(names) if names else []
    if taken_as == "raw":
        return Result("raw", [])
    outputs = outputs or signature.shown_by(preprocessing, taken_as)
    if not (outputs or taken_as):
        return Result(None, [])
    first = outputs[0] if outputs else list(signature.outputs.values())[-1]
    is_one_map = preprocessing.multi_label or preprocessing.foreground
    tasks = ("map", *first.tasks) if is_one_map and first.is_dense else first.tasks
    if taken_as and taken_as not in tasks:
        raise ConversionError(
            f"--as {taken_as} needs an output of {_NEEDS[taken_as]}, but "
            f"{first.name!r} is {dimensions(first.shape)} ({first.kind}). "
            f"Choose among --as {', '.join(choices_for(first))}."
        )
    named_by_preset = not (names and preprocessing.outputs) or set(names) <= set(
        preprocessing.outputs
    )
    if not taken_as and not (tasks and preprocessing.is_preset and named_by_preset):
        proved = {output.proved_task for output in outputs}
        return Result(proved.pop() if len(proved) == 1 else None, outputs)
    task = taken_as or tasks[0]
    if task in ("image", "boxes"):
        return Result(task, outputs)
    return Result(task, [_told(output, preprocessing) for output in outputs])


def choices_for(output: Output) -> list[str]:
    """The values of `--as` that its shape allows."""
    return [*(task for task in output.tasks if task != "boxes"), "raw"]


def _told(output: Output, preprocessing: PreprocessingSpec) -> Output:
    """The output, once it is known to give a map or classes."""
    channels, kind = output.shape[1], output.kind
    if kind is OutputKind.RAW:
        is_scaled = preprocessing.levels and channels == 1
        kind = OutputKind.ESTIMATES if is_scaled else OutputKind.LOGITS
    elif kind is not OutputKind.ACTIVATIONS:
        return output
    compete = channels > 1 and not preprocessing.multi_label
    return output._replace(kind=kind, classes=channels if compete else None)


def told_meanings(
    graph: Graph, options: Options, earlier: Mapping[str, Any] | None
) -> dict[Value, Meaning]:
    """What `--as` and `--preset` add, or else the manifest of an earlier conversion."""
    signature, outputs = Signature.of_graph(graph), []
    if options.preset or options.taken_as:
        spec = preset(options.preset) if options.preset else PreprocessingSpec()
        if (
            options.phase != "test"
            and not set(spec.outputs) <= signature.outputs.keys()
        ):
            spec = replace(spec, outputs=())  # a training net may end before them
        outputs = result_of(signature, spec, options.taken_as).outputs
    elif earlier:
        outputs = list(Signature.of_manifest(earlier).outputs.values())
    return {
        graph.outputs[one.name]: Meaning(one.kind, one.classes)
        for one in outputs
        if one.name in graph.outputs and graph.meanings[one.name].kind is OutputKind.RAW
    }
