"""SSH, the face detector."""

from caffe2torch.forks.faster_rcnn import PROPOSER, python_proposals
from caffe2torch.plugin import LayerContext, Value, converts

KEPT = 1000  # N_DETS_PER_MODULE, in each of its published configurations


@converts("SSH.layers.proposal_layer.ProposalLayer", traits=PROPOSER)
def face_proposal(
    layer: LayerContext, scores: Value, deltas: Value, im_info: Value
) -> list[Value]:
    """SSH's 1,000 best boxes, which its script goes on to suppress."""
    if layer.source.phase == "train":
        raise layer.error(
            "is supported in the test phase only. Convert the test prototxt."
        )
    limits = {"min_size": 0, "top_k": KEPT, "keep_top_k": KEPT, "nms_threshold": None}
    return python_proposals(layer, scores, deltas, im_info, **limits)
