"""What a run will do with each image. What cannot work is refused here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from caffe2torch.commands.run.files import ARRAYS, IMAGE, JSON, OVERLAY
from caffe2torch.commands.run.offers import offers
from caffe2torch.commands.run.request import Request
from caffe2torch.compiler.ir.kinds import OutputKind
from caffe2torch.compiler.preprocessing.signature import Output, Signature, Task
from caffe2torch.compiler.preprocessing.spec import (
    HOW_TO_TELL,
    NO_SIZE,
    PreprocessingSpec,
)
from caffe2torch.compiler.preprocessing.tasks import choices_for, result_of
from caffe2torch.errors import ConversionError, dimensions, listing
from caffe2torch.formats.labels import read_labels
from caffe2torch.formats.manifest import reading_manifest
from caffe2torch.model.converted import load_preprocessing
from caffe2torch.options import Options
from caffe2torch.runtime.preprocessing import Preprocessing

_NOUNS = {
    "map": "a grayscale map",
    "classes": "a class for each pixel",
    "scores": "class scores",
    "image": "an image",
    "raw": "only arrays",
    "boxes": "boxes",
}


@dataclass(frozen=True)
class Plan:
    request: Request
    signature: Signature
    preprocessing: PreprocessingSpec
    steps: Preprocessing
    outputs: list[Output]
    task: Task
    labels: Mapping[int, str] = field(default_factory=dict)

    @property
    def is_dense(self) -> bool:
        return self.task in ("map", "classes")

    @property
    def suffixes(self) -> list[str]:
        """Those of the files that are written for each image."""
        main = [JSON if self.task in ("scores", "boxes") else IMAGE] * bool(
            self.outputs
        )
        return main + [OVERLAY] * self.request.overlay + [ARRAYS] * self.request.raw

    def describe(self) -> list[str]:
        made = _NOUNS[self.task]
        if self.outputs:
            names = listing(output.name for output in self.outputs)
            many = len(self.outputs) > 1
            made += f" from {'the mean of ' * many}{names}"
            known, taken = self.signature.outputs[self.outputs[0].name], self.outputs[0]
            also = f", taken as {taken.kind}" * (taken.kind is not known.kind)
            made += f" ({known.kind}{also})" * (self.task != "boxes")
        chosen = self.preprocessing.outputs or self.preprocessing.every_output
        if self.outputs and len(self.signature.outputs) > 1 and not chosen:
            made += f"; --output chooses among {listing(self.signature.outputs)}"
        return [f"Input:  {self.preprocessing.describe()}", f"Result: {made}"]


def make_plan(request: Request) -> Plan:
    with reading_manifest(request.folder) as manifest:
        signature = Signature.of_manifest(manifest)
        stored = Options(taken_as=manifest["options"].get("taken_as")).taken_as
    preprocessing, steps = load_preprocessing(request.folder, request)
    if preprocessing.doubt == NO_SIZE:
        raise ConversionError(
            f"The prototxt's input size, {dimensions(signature.image_shape[2:])}, is "
            "only a placeholder. Give the real one with --size HxW, or --size original."
        )
    if not preprocessing.is_known:
        raise ConversionError(
            f"This net's preprocessing is {preprocessing.describe()}. A guess would "
            f"give wrong results that look right.\n{HOW_TO_TELL}; --mean 0 means plain "
            "BGR in 0..255. `convert` takes the same options, and keeps them."
            + "".join(f"\n{offer}" for offer in offers(request, signature))
        )
    if preprocessing.pyramid:
        _check_pyramid(signature, 1 + len(preprocessing.pyramid))
    else:
        _check_inputs(signature, preprocessing.every_input or request.every_input)
    taken_as = request.taken_as
    if stored and not taken_as:  # it was said of the output that is shown by default
        shown = {one.name for one in signature.shown_by(preprocessing, stored)}
        taken_as = stored if stored == "raw" or shown >= set(request.outputs) else None
    task, outputs = result_of(signature, preprocessing, taken_as, request.outputs)
    if not (task or any(output.tasks for output in outputs)) and request.raw:
        task, outputs = "raw", []
    if not task:
        raise _question(signature, outputs)
    if request.outputs:
        preprocessing = replace(preprocessing, outputs=tuple(request.outputs))
    request = replace(request, raw=request.raw or task == "raw")
    plan = Plan(request, signature, preprocessing, steps, outputs, task)
    _check_request(plan)
    return replace(plan, labels=_labels(plan))


def _question(signature: Signature, outputs: list[Output]) -> ConversionError:
    def described(output: Output) -> str:
        return f"{output.name!r} is {dimensions(output.shape)} ({output.kind})"

    if not (outputs and outputs[0].tasks):
        shapes = ", ".join(map(described, outputs or signature.outputs.values()))
        return ConversionError(
            f"No map, class scores or boxes can be read: {shapes}. Pass --raw for "
            "the arrays."
        )
    choices = (f"\n  --as {x:9}{_NOUNS[x]}" for x in choices_for(outputs[0]))
    return ConversionError(
        f"{described(outputs[0])}, and the net does not prove what that is for. "
        "A guess would give wrong results that look right. Say what to make of it:"
        f"{''.join(choices)}\n`convert` takes --as too, and keeps it."
    )


def _labels(plan: Plan) -> Mapping[int, str]:
    if not plan.request.labels or plan.task not in ("scores", "boxes"):
        return {}
    output = plan.outputs[0]
    count = output.classes if plan.task == "boxes" else output.shape[1]
    return read_labels(plan.request.labels, count)


def _check_pyramid(signature: Signature, levels: int) -> None:
    if not len(signature.images) == len(signature.inputs) == levels:
        raise ConversionError(
            f"That preset gives an image at {levels} sizes, but the model takes "
            f"{listing(signature.inputs)}. Check --preset."
        )


def _check_inputs(signature: Signature, every_input: bool) -> None:
    first = signature.image_shape
    if odd := [
        name for name, shape in signature.inputs.items() if shape[1:] != first[1:]
    ]:
        raise ConversionError(
            f"The model also takes {listing(odd)}, which an image cannot give. "
            "Convert with --output for a blob that needs only the image, or call the "
            "model in Python."
        )
    if len(signature.inputs) > 1 and not every_input:
        raise ConversionError(
            f"The model takes {listing(signature.inputs)}. If each is to get the same "
            "image, pass --every-input. If not, call the model in Python."
        )


def _check_request(plan: Plan) -> None:
    request, preprocessing = plan.request, plan.preprocessing
    gives = f"this net gives {_NOUNS[plan.task]}"
    if not request.out and (plan.task != "scores" or request.raw):
        raise ConversionError("Name a folder for the results with -o.")
    if plan.task == "image" and len(plan.outputs) > 1:
        raise ConversionError(
            "An image comes from one output. Choose it with --output."
        )
    if request.foreground and not request.masks:
        raise ConversionError("--foreground goes with --masks. Leave it out.")
    if request.masks and not plan.is_dense:
        raise ConversionError(f"--masks scores maps, but {gives}. Leave it out.")
    if request.overlay and not (plan.is_dense or plan.task == "boxes"):
        raise ConversionError(
            f"--overlay shows maps and boxes, but {gives}. Leave it out."
        )
    if preprocessing.fit in ("pad", "letterbox", "windows") and not plan.is_dense:
        raise ConversionError(
            f"That preset is for maps, but {gives}. Give --mean instead."
        )
    if preprocessing.fit == "crop" and plan.task not in ("scores", "raw"):
        raise ConversionError(
            f"The preprocessing takes only an image's centre, but {gives}. Convert "
            "again with --output for that blob."
        )
    averages = (
        preprocessing.fit == "windows" or preprocessing.mirror or len(plan.outputs) > 1
    )
    if averages and any(
        output.kind is OutputKind.CLASS_NUMBERS for output in plan.outputs
    ):
        raise ConversionError(
            "Class numbers cannot be averaged. Convert again with --output for the "
            "blob before the argmax."
        )
    if tuple(request.scales) != (1,) and preprocessing.fit != "windows":
        raise ConversionError(
            "--scales needs preprocessing that slides windows, such as --preset pspnet."
        )
