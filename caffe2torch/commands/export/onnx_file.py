"""A folder's model as an ONNX file."""

import json
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
from torch import nn

from caffe2torch.commands.export.agreement import Original
from caffe2torch.commands.export.checked import Checked, checked_export
from caffe2torch.commands.export.request import Request
from caffe2torch.commands.export.samples import (
    given_inputs,
    seeded_inputs,
    special_inputs,
)
from caffe2torch.compiler.emit.folder import untouched_files
from caffe2torch.compiler.folders import reopening_options
from caffe2torch.compiler.ir.kinds import OutputKind
from caffe2torch.compiler.pipeline import compile_net, open_sources
from caffe2torch.compiler.preprocessing.signature import Signature
from caffe2torch.compiler.preprocessing.spec import Steps
from caffe2torch.errors import ConversionError, listing
from caffe2torch.formats.files import AnyPath
from caffe2torch.formats.manifest import reading_manifest
from caffe2torch.model.converted import load_model, load_preprocessing
from caffe2torch.model.loading import instantiate
from caffe2torch.options import ImageOptions


def onnx_of(folder: Path, request: Request) -> Checked:
    given, plugins = request.inputs, request.plugins
    with reading_manifest(folder) as manifest:
        signature = Signature.of_manifest(manifest)
        takes_images = bool(manifest["preprocessing"])
        optimize = request.optimize and not manifest["options"]["optimize"]
    metadata = _metadata(folder) if takes_images else {}
    model = load_model(folder).cpu().eval()
    # An edited model may take and give other blobs than the manifest has.
    names = list(getattr(model, "input_names", signature.inputs))
    outputs = list(getattr(model, "output_names", signature.outputs))
    boxes = {
        name
        for name, output in signature.outputs.items()
        if output.kind is OutputKind.BOXES
    }
    original = Original(model, outputs, boxes)
    exported = _optimized(folder, plugins) if optimize else model
    if given is not None:
        inputs = given_inputs(given, names)
    elif unknown := [name for name in names if name not in signature.inputs]:
        raise ConversionError(
            f"model.py takes {listing(unknown)}, of no known shape. Give examples of "
            "its inputs with --inputs."
        )
    else:
        special = {} if names == signature.images else special_inputs(folder, plugins)
        shapes = {name: signature.inputs[name] for name in names}
        inputs = seeded_inputs(original, shapes, special)
    return checked_export(exported, original, inputs, metadata, request.static)


def _optimized(folder: Path, plugins: Sequence[AnyPath]) -> nn.Module:
    """The folder's net and weights, converted again with the portable rewrites."""
    if "model.py" not in untouched_files(folder, "convert"):
        raise ConversionError(
            f"--optimize converts the net again, which would lose your edits to "
            f"{folder / 'model.py'}. Export without it."
        )
    options = reopening_options(folder, plugins)
    if options.phase != "test":
        raise ConversionError(
            f"{folder} is of the train phase. Convert it for inference first, with "
            f"`caffe2torch convert {folder} -o OTHER`, or export without --optimize."
        )
    sources = open_sources(folder, None, replace(options, optimize=True))
    return instantiate(compile_net(sources, for_torch=False))


def _metadata(folder: Path) -> dict[str, str]:
    """The preprocessing that the folder does now, in words and as JSON."""
    spec, _ = load_preprocessing(folder, ImageOptions())
    if not spec.is_known:
        return {}
    steps = {step.name: getattr(spec, step.name) for step in fields(Steps)}
    steps["mean"] = np.asarray(spec.mean).tolist()
    return {
        "preprocessing": json.dumps(steps),
        "preprocessing_description": spec.describe(),
    }


def summary(checked: Checked) -> list[str]:
    traced = checked.traced
    taken = (
        f"{name} ({', '.join(map(str, shape))})"
        for name, shape in traced.input_shapes.items()
    )
    return [
        f"Inputs: {', '.join(taken) or 'none'}",
        f"Outputs: {', '.join(traced.output_names.values())}",
        f"It agrees with the model in onnxruntime at {', '.join(checked.sizes)}.",
        *checked.notes,
    ]
