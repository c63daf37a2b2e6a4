"""OpenCV 4's reading of Caffe's files, and the files that were rewritten for it.

Its Axpy is wrong, so that layer keeps SENet's meaning. So does a layer with a field
that OpenCV overlooks, such as InnerProduct's `transpose`, keep Caffe's.
"""

import math
from dataclasses import replace
from typing import Any

from caffe2torch.compiler.ir.expressions import Index
from caffe2torch.compiler.layers.activations import prelu
from caffe2torch.compiler.layers.joins import eltwise
from caffe2torch.compiler.layers.normalization import lrn, mvn
from caffe2torch.compiler.layers.numbers import positive, shortest
from caffe2torch.dialects.clues import Files, bottoms, sets
from caffe2torch.dialects.topics import REPEATED_NAMES, STOCK
from caffe2torch.forks.openvino import prior_box_clustered
from caffe2torch.forks.pvanet import proposal
from caffe2torch.forks.ssd import detection_output, prior_box
from caffe2torch.net.layer import Layer
from caffe2torch.plugin import (
    LayerContext,
    Value,
    call,
    converts,
    method,
    module,
    topic,
)

_OWN_FIELDS = sets("normalized_bbox", "clip", within="detection_output_param")


def _counts_rows(layer: Layer, _: Files) -> str | None:
    return "has a second top, as for TensorRT" if len(layer.tops) == 2 else None


topic("Crop", "opencv")  # stock Caffe's, even in a net that was made for HED's
topic(
    "DetectionOutput",
    "opencv",
    proofs=[
        (bottoms(4), STOCK),  # RefineDet's, whose further bottoms OpenCV drops
        (bottoms(5), STOCK),
        (_OWN_FIELDS, "opencv"),
        (_counts_rows, "opencv"),
    ],
    origin="ssd",
)
topic("Eltwise", "opencv", shaping=True)
topic("LRN", "opencv")
topic("MVN", "opencv")
topic("PReLU", "opencv", shaping=True)
topic("PriorBox", "opencv", origin="ssd")
topic("PriorBoxClustered", "opencv")
topic("Proposal", "opencv", hints=[(_OWN_FIELDS, "opencv")], shaping=True)
topic(REPEATED_NAMES, "opencv")


def _amend(layer: LayerContext, name: str | None = None, **arguments: Any) -> None:
    """Change the module that the usual converter has just added."""
    usual = layer.nodes[-1].module
    assert usual
    changed = module(name or usual.name, **{**usual.arguments, **arguments})
    layer.nodes[-1] = replace(layer.nodes[-1], module=changed)


@converts("Eltwise", meaning="opencv")
def broadcast_eltwise(
    layer: LayerContext, first: Value, second: Value, *others: Value
) -> Value:
    """A bottom with one value a channel applies to the whole map."""
    terms = [first, second, *others]
    full = max(terms, key=lambda term: math.prod(term.shape))
    for at, term in enumerate(terms):
        if full.shape != term.shape == (*full.shape[:2], *[1] * len(full.shape[2:])):
            spread = method(term, "expand_as", full)
            terms[at] = layer.expression(spread, full.shape, "reshape", "spread")
    return eltwise(layer, *terms)


@converts("LRN", meaning="opencv")
def lrn_without_k(layer: LayerContext, x: Value) -> Value:
    """`k` is always 1, and `alpha` defaults to 0.0001."""
    y = lrn(layer, x)
    _amend(layer, alpha=layer.fields.lrn_param.get("alpha", 1e-4))
    if "k" in layer.nodes[-1].arguments:
        _amend(layer, k=1.0)
    return y


@converts("MVN", meaning="opencv")
def mvn_by_variance(layer: LayerContext, x: Value) -> Value:
    """`eps` is added to the variance, not to the deviation."""
    y = mvn(layer, x)
    _amend(layer, "OpenCVMeanVarianceNorm")
    return y


@converts("PReLU", meaning="opencv")
def prelu_by_blob(layer: LayerContext, x: Value) -> Value:
    """One saved slope serves all channels, with or without `channel_shared`."""
    if [blob.size for blob in layer.saved_blobs] != [1]:
        return prelu(layer, x)
    layer.fields.prelu_param.ignore("channel_shared")
    weights = {"weight": layer.weight([1])}
    return layer.module(module("nn.PReLU"), x, role="activation", weights=weights)


@converts("PriorBox", "PriorBoxClustered", meaning="opencv")
def clipped_prior_box(layer: LayerContext, x: Value, image: Value) -> Value:
    """Clips by default, keeps fractions of sizes, and takes widths and heights."""
    p = layer.fields.prior_box_param
    if p.has("width"):
        priors = prior_box_clustered(layer, x, image)
    else:
        priors = prior_box(layer, x, image)
        small, large = (positive(layer, p, name) for name in ("min_size", "max_size"))
        _amend(layer, min_sizes=small, max_sizes=large)
    _amend(layer, clip=p.get("clip", True))
    return priors


@converts("Proposal", meaning="opencv")
def padded_proposal(
    layer: LayerContext, scores: Value, deltas: Value, im_info: Value
) -> list[Value]:
    """Reads only the image's size, keeps small boxes, and fills up with zeros."""
    layer.expect_rank(im_info, 2)
    whole = call("F.pad", method(im_info, "floor"), (0, 2))
    shape = (im_info.shape[0], im_info.shape[1] + 2)
    tops = proposal(layer, scores, deltas, layer.expression(whole, shape, part="size"))
    _amend(layer, "OpenCVProposal", min_size=0)
    if len(tops) == 2:
        column = Index(tops[1], (slice(None), None))
        tops[1] = layer.expression(column, (*tops[1].shape, 1), "reshape", "scores")
    return tops


@converts("DetectionOutput", meaning="opencv")
def padded_detections(
    layer: LayerContext, loc: Value, conf: Value, priors: Value
) -> list[Value]:
    """Always `keep_top_k` rows an image, best first, perhaps in pixels.

    TensorRT's second top counts each image's detections.
    """
    p = layer.fields.detection_output_param
    if p.keep_top_k < 1 or (p.clip and not p.normalized_bbox):
        raise layer.error(
            "needs a keep_top_k of 1 or more, and can clip only normalized boxes."
        )
    if priors.shape[:2] == (1, 1) and p.variance_encoded_in_target:
        both = method(priors, "expand", -1, 2, *[-1] * len(priors.shape[2:]))
        priors = layer.expression(both, (1, 2, *priors.shape[2:]), "reshape", "priors")
    detection_output(layer, loc, conf, priors)
    _amend(layer, confidence_threshold=shortest(p.confidence_threshold), eta=1.0)
    if p.clip or not p.normalized_bbox:
        _amend(layer, "ClippedDetectionOutput" if p.clip else "PixelDetectionOutput")
    images, (found,) = loc.shape[0], layer.nodes[-1].outputs
    padding = module("PadDetections", p.keep_top_k)
    shape = (1, 1, images * p.keep_top_k, 7)
    rows = layer.module(padding, found, loc, shape=shape, role="boxes", part="pad")
    if len(layer.source.tops) == 1:
        return [rows]
    count = module("CountDetections")
    return [
        rows,
        layer.module(count, found, loc, shape=(images, 1, 1, 1), part="count"),
    ]
