"""OpenVINO's training fork."""

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.ssd import spread_priors


@computes("PriorBoxClustered")
def prior_box_clustered(layer: Context, x: Array, image: Array) -> Array:
    p = layer.fields.prior_box_param
    priors = [(0.0, 0.0, w, h) for w, h in zip(p.width, p.height, strict=True)]
    return spread_priors(p, priors, x, image)
