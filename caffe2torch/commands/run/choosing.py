"""Which form of a folder's model a run uses."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torch import nn

from caffe2torch.commands.run.plan import Plan
from caffe2torch.compiler.emit.model_file import model_source
from caffe2torch.compiler.folders import folder_prototxt, reopening_options
from caffe2torch.compiler.pipeline import compile_net, open_sources
from caffe2torch.errors import ConversionError
from caffe2torch.model.converted import load_model
from caffe2torch.model.loading import instantiate

# Optimizing takes as long as it saves on about this many pixels of input, whatever the
# net, since both grow with its weights.
WORTH_OPTIMIZING = 600_000
_PHOTOGRAPH = (375, 500)  # stands for images that keep their own size


def model_for(plan: Plan, images: int) -> nn.Module:
    """The optimized form where that saves time, or else the folder's own."""
    folder, steps = plan.request.folder, plan.preprocessing
    views = len(plan.request.scales) * (1 + steps.mirror)
    if images * views * math.prod(steps.size or _PHOTOGRAPH) >= WORTH_OPTIMIZING:
        # Some folders cannot be reopened, and loading names what is wrong with others.
        with suppress(ConversionError, OSError, UnicodeError):
            if (optimized := _optimized(folder)) is not None:
                return optimized
    return load_model(folder).eval()


def _optimized(folder: Path) -> nn.Module | None:
    """Only if the folder's net and weights convert to the very code that it holds."""
    options = reopening_options(folder, plugins=())
    if options.phase != "test":
        return None
    sources = open_sources(folder_prototxt(folder), folder, options)
    written = model_source(compile_net(sources, options.wants_criterion))
    if _code(written) != _code((folder / "model.py").read_text("utf-8-sig")):
        return None
    sources = replace(sources, options=replace(sources.options, optimize=True))
    return instantiate(compile_net(sources, options.wants_criterion))


def _code(source: str) -> list[str]:
    """All but the first docstring, which names the files that were converted."""
    return source.split('"""', 2)[::2]
