"""What the files suggest, where `run` must ask how the net takes its images."""

from collections.abc import Iterator
from contextlib import suppress

import torch

from caffe2torch.commands.run.files import list_jobs
from caffe2torch.commands.run.request import Request
from caffe2torch.commands.verify.statistics import BLIND_SPOTS, Witness
from caffe2torch.compiler.preprocessing.offering import introduction
from caffe2torch.compiler.preprocessing.signature import Signature
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.dialects.known import known_by_name
from caffe2torch.errors import ConversionError
from caffe2torch.formats.manifest import reading_manifest
from caffe2torch.model.converted import load_model


def offers(request: Request, signature: Signature) -> Iterator[str]:
    with reading_manifest(request.folder) as manifest:
        known = known_by_name(manifest["dialect"].get("known_net"))
    if known and known.presets:
        yield introduction(known, signature.places)
    # Whatever stops this would stop the run too, and is reported then.
    with suppress(ConversionError, RuntimeError, ValueError, TypeError):
        shapes = signature.inputs.items()
        witness = Witness(
            load_model(request.folder),
            {name: torch.zeros(1, *shape[1:]) for name, shape in shapes},
            signature.images,
            [
                job.image
                for job in list_jobs(request.images, request.out, request.masks)
            ],
        )
        if found := witness.closest(PreprocessingSpec()):
            yield (
                f"On your images, the net's saved statistics fit {found[0].flags} "
                f"best. {BLIND_SPOTS}"
            )
