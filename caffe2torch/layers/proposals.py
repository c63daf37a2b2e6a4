"""Region proposals. Their number is nominal: it is the most that the layer keeps."""

import math
import re

import numpy as np

from caffe2torch.code import Index
from caffe2torch.errors import dimensions
from caffe2torch.graph import Module, Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.numbers import positive, shortest
from caffe2torch.layers.registry import converts

# py-faster-rcnn's file, as it is named from each folder above it.
MODULES = ("rpn.proposal_layer", "lib.rpn.proposal_layer", "proposal_layer")
# Its default configuration: how many boxes are kept before and after suppression.
LIMITS = {"test": (6000, 300), "train": (12000, 2000)}
# One entry of a YAML mapping, whose value is a number or a list in either style.
NUMBER = r"(?:0|[1-9]\d{0,8})(?:\.\d*)?(?![\d.])"
SETTING = re.compile(
    rf"""(['"]?)(?P<key>\w+)\1\s*:\s*(?:!!python/(?:tuple|list)\s*)?
    (?P<value>{NUMBER}|\[\s*(?:{NUMBER}\s*(?:,\s*|(?=\])))+\]|(?:-\s+{NUMBER}\s*)+)
    [\s,]*""",
    re.VERBOSE | re.ASCII,
)


@converts(*(f"{name}.ProposalLayer" for name in MODULES))
def python_proposal(
    layer: LayerContext, scores: Value, deltas: Value, im_info: Value
) -> list[Value]:
    """Faster R-CNN's proposals, with py-faster-rcnn's default configuration."""
    settings = _settings(layer)
    if len(settings.get("feat_stride", ())) != 1:
        raise layer.error("needs one number for 'feat_stride' in its param_str.")
    shapes = []
    for ratio in settings.get("ratios", (0.5, 1, 2)):
        width = round(math.sqrt(256 / ratio))
        shapes.append((width, round(width * ratio)))
    top_k, keep_top_k = LIMITS[layer.source.phase]
    propose = module(
        "Proposal",
        tuple(shapes),
        settings.get("scales", (8, 16, 32)),
        settings["feat_stride"][0],
        top_k=top_k,
        keep_top_k=keep_top_k,
    )
    tops = _tops(layer, propose, scores, deltas, im_info, info_size=3)
    if len(tops) == 2:
        column = Index(tops[1], (slice(None), None))
        tops[1] = layer.expression(column, (keep_top_k, 1), "reshape", "scores")
    return tops


@converts("Proposal")
def proposal(
    layer: LayerContext, scores: Value, deltas: Value, im_info: Value
) -> list[Value]:
    """PVANet's proposals."""
    p = layer.fields.proposal_param
    base_size, ratios = positive(layer, p, "base_size"), positive(layer, p, "ratio")
    if not (ratios and p.scale):
        raise layer.error("needs at least one ratio and one scale.")
    shapes = []
    for ratio in ratios:
        width = int(math.sqrt(base_size**2 / ratio) + 0.5)
        # In float32, 45 * 0.7 is 31.5 and rounds up.
        shapes.append((width, int(np.float32(width) * np.float32(ratio) + 0.5)))
    propose = module(
        "PVANetProposal",
        tuple(shapes),
        positive(layer, p, "scale"),
        p.feat_stride,
        base_size,
        p.min_size,
        positive(layer, p, "pre_nms_topn"),
        shortest(p.nms_thresh),
        positive(layer, p, "post_nms_topn"),
    )
    return _tops(layer, propose, scores, deltas, im_info, info_size=4)


def _tops(
    layer: LayerContext,
    propose: Module,
    scores: Value,
    deltas: Value,
    im_info: Value,
    info_size: int,
) -> list[Value]:
    anchors = len(propose.arguments["shapes"]) * len(propose.arguments["scales"])
    layer.expect_rank(scores, 4)
    for x, channels in ((scores, 2 * anchors), (deltas, 4 * anchors)):
        if x.shape != (shape := (1, channels, *scores.shape[2:])):
            raise layer.error(
                f"takes one image and has {anchors} anchors, so {x.name!r} must be "
                f"{dimensions(shape)}, not {dimensions(x.shape)}. Check the batch "
                "size, the scales and the ratios."
            )
    if math.prod(im_info.shape) < info_size:
        raise layer.error(
            f"reads {info_size} numbers (the image's height, width and scale) from "
            f"{im_info.name!r}, which is {dimensions(im_info.shape)}. Make it larger."
        )
    count = propose.arguments["keep_top_k"]
    inputs = (scores, deltas, im_info)
    tops = layer.node(inputs, [(count, 5), (count,)], module=propose)
    return list(tops[: len(layer.source.tops)])


def _settings(layer: LayerContext) -> dict[str, tuple[float, ...]]:
    """The numbers in `param_str`, read as the part of YAML that such layers use."""
    text = re.sub("#.*", "", layer.fields.python_param.param_str).strip()
    if text.startswith("{") and text.endswith("}"):
        text = text[1:-1].strip()
    settings, at = {}, 0
    while at < len(text):
        entry = SETTING.match(text, at)
        found = re.findall(NUMBER, entry["value"]) if entry else []
        numbers = tuple(float(n) if "." in n else int(n) for n in found)
        if not entry or min(numbers) < 1e-6:
            raise layer.error(
                f"has a param_str that cannot be read from {text[at : at + 40]!r}. "
                "Give positive numbers or lists of them: 'scales': [8, 16, 32]."
            )
        if entry["key"] not in ("feat_stride", "scales", "ratios"):
            raise layer.error(
                f"sets {entry['key']!r} in its param_str, which py-faster-rcnn's class "
                "does not read. Remove it if it does not affect the result."
            )
        settings[entry["key"]], at = numbers, entry.end()
    return settings
