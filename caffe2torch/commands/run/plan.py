"""What a run will do with each image. What cannot work is refused here."""

from dataclasses import dataclass, replace

from caffe2torch.commands.run.files import ARRAYS, IMAGE, JSON, OVERLAY
from caffe2torch.commands.run.offers import offers
from caffe2torch.commands.run.request import Request
from caffe2torch.compiler.ir.graph import CLASS_NUMBERS
from caffe2torch.compiler.preprocessing.signature import Output, Signature, Task
from caffe2torch.compiler.preprocessing.spec import HOW_TO_TELL, PreprocessingSpec
from caffe2torch.errors import ConversionError, dimensions, listing
from caffe2torch.formats.files import open_file
from caffe2torch.formats.manifest import reading_manifest
from caffe2torch.model.converted import load_preprocessing
from caffe2torch.runtime.preprocessing import Preprocessing

_NOUNS = {
    "map": "a grayscale map",
    "segmentation": "a class for each pixel",
    "classes": "class scores",
    "boxes": "boxes",
    None: "only arrays",
}


@dataclass(frozen=True)
class Plan:
    request: Request
    signature: Signature
    preprocessing: PreprocessingSpec
    steps: Preprocessing
    outputs: list[Output]
    labels: list[str]

    @property
    def task(self) -> Task | None:
        task = self.outputs[0].task if self.outputs else None
        as_map = self.preprocessing.multi_label or self.preprocessing.foreground
        return "map" if task == "segmentation" and as_map else task

    @property
    def is_dense(self) -> bool:
        return self.task in ("map", "segmentation")

    @property
    def suffixes(self) -> list[str]:
        """Those of the files that are written for each image."""
        main = [IMAGE if self.is_dense else JSON] if self.task else []
        return main + [OVERLAY] * self.request.overlay + [ARRAYS] * self.request.raw

    def describe(self) -> list[str]:
        made = _NOUNS[self.task]
        if self.outputs:
            names = listing(output.name for output in self.outputs)
            many = len(self.outputs) > 1
            made += f" from {'the mean of ' * many}{names}"
            made += f" ({self.outputs[0].kind})" * (self.task != "boxes")
        chosen = self.preprocessing.outputs or self.preprocessing.every_output
        if self.outputs and len(self.signature.outputs) > 1 and not chosen:
            made += f"; --output chooses among {listing(self.signature.outputs)}"
        return [f"Input:  {self.preprocessing.describe()}", f"Result: {made}"]


def make_plan(request: Request) -> Plan:
    with reading_manifest(request.folder) as manifest:
        signature = Signature.of_manifest(manifest)
    preprocessing, steps = load_preprocessing(request.folder, request)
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
    if request.outputs:
        preprocessing = replace(preprocessing, outputs=tuple(request.outputs))
    outputs = (
        signature.named(request.outputs)
        if request.outputs
        else signature.shown_by(preprocessing)
    )
    text = (
        str(open_file(request.labels).data, "utf-8-sig", "replace")
        if request.labels
        else ""
    )
    labels = [line.strip() for line in text.splitlines()]
    plan = Plan(
        request, signature, preprocessing, steps, [o for o in outputs if o.task], labels
    )
    _check_request(plan)
    return plan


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
    if plan.task is None and not request.raw:
        shapes = (
            f"{o.name!r} is {dimensions(o.shape)}"
            for o in plan.signature.outputs.values()
        )
        raise ConversionError(
            f"No map, class scores or boxes can be read: {', '.join(shapes)}. Pass "
            "--raw for the arrays."
        )
    if not request.out and (plan.task != "classes" or request.raw):
        raise ConversionError("Name a folder for the results with -o.")
    if request.masks and not plan.is_dense:
        raise ConversionError(f"--masks scores maps, but {gives}. Leave it out.")
    if request.overlay and plan.task in ("classes", None):
        raise ConversionError(
            f"--overlay shows maps and boxes, but {gives}. Leave it out."
        )
    if preprocessing.fit in ("pad", "letterbox", "windows") and not plan.is_dense:
        raise ConversionError(
            f"That preset is for maps, but {gives}. Give --mean instead."
        )
    if preprocessing.fit == "crop" and plan.task not in ("classes", None):
        raise ConversionError(
            f"The preprocessing takes only an image's centre, but {gives}. Convert "
            "again with --output for that blob."
        )
    averages = (
        preprocessing.fit == "windows" or preprocessing.mirror or len(plan.outputs) > 1
    )
    if averages and any(output.kind == CLASS_NUMBERS for output in plan.outputs):
        raise ConversionError(
            "Class numbers cannot be averaged. Convert again with --output for the "
            "blob before the argmax."
        )
    if tuple(request.scales) != (1,) and preprocessing.fit != "windows":
        raise ConversionError(
            "--scales needs preprocessing that slides windows, such as --preset pspnet."
        )
