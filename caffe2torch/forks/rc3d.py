"""R-C3D, which is Faster R-CNN along the time of a video."""

from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.compiler.layers.python_settings import feat_stride, python_settings
from caffe2torch.dialects.clues import bottoms, sets
from caffe2torch.plugin import LayerContext, Value, converts, dimensions, module, topic

PROPOSAL = "rpn.proposal_layer.ProposalLayer"
# Outside the prototxt, each data set has its own least length and overlap.
SETTINGS = "R-C3D configuration"
_CONFIGURATIONS = {"rc3d-activitynet": (0, 0.9), "rc3d-charades": (0, 0.7)}

topic(PROPOSAL, "rc3d", proofs=[(bottoms(2), "rc3d")])
topic(
    "ROIPooling",
    "rc3d",
    proofs=[(sets("pooled_l", within="roi_pooling_param"), "rc3d")],
)
topic(
    SETTINGS,
    *_CONFIGURATIONS,
    doubts=[lambda *_: "takes its limits from a configuration outside the prototxt"],
    choices=[
        "--dialect rc3d: R-C3D's defaults, as for THUMOS (8 frames or more, NMS 0.7)",
        "--dialect rc3d-activitynet: any length, NMS 0.9",
        "--dialect rc3d-charades: any length, NMS 0.7",
    ],
    origin="rc3d",
)


@converts(PROPOSAL, meaning="rc3d")
def span_proposal(
    layer: LayerContext, scores: Value, deltas: Value
) -> tuple[Value, ...]:
    """Proposals of spans of time, in the test phase."""
    if layer.source.phase == "train":
        raise layer.error("is supported only in the test phase. Convert at that phase.")
    settings = python_settings(layer, "feat_stride", "scales")
    scales = settings.get("scales", tuple(range(1, 64)))
    layer.expect_rank(scores, 5)
    for x in (scores, deltas):
        if x.shape != (shape := (1, 2 * len(scales), scores.shape[2], 1, 1)):
            raise layer.error(
                f"takes one video and has {len(scales)} anchors, so {x.name!r} must be "
                f"{dimensions(shape)}, not {dimensions(x.shape)}."
            )
    limits = _CONFIGURATIONS.get(layer.dialect.meaning(SETTINGS, layer.source), ())
    propose = module("SpanProposal", scales, feat_stride(layer, settings), *limits)
    tops = layer.node([scores, deltas], [(300, 3), (300, 1)], module=propose)
    return tops[: len(layer.source.tops)]


@converts("ROIPooling", meaning="rc3d")
def span_pooling(layer: LayerContext, x: Value, spans: Value) -> Value:
    """The maximum over each bin of each span of time."""
    p = layer.fields.roi_pooling_param
    layer.expect_rank(x, 5)
    p.ignore("spatial_scale")  # the fork always pools the same 7x7 pixels
    if spans.shape[1:] != (3,):
        raise layer.error(
            f"needs 3 numbers for each span (video, first frame, last frame), but "
            f"{spans.name!r} is {dimensions(spans.shape)}."
        )
    size = tuple(positive(layer, p, f"pooled_{axis}") for axis in "lhw")
    pool = module("SpanPooling", size, positive(layer, p, "temporal_scale"))
    shape = (spans.shape[0], x.shape[1], *size)
    return layer.module(pool, x, spans, shape=shape, fixes_size=True)
