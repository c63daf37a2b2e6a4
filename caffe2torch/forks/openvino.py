"""OpenVINO's training fork."""

from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.forks.ssd import PRIORS, prior_grid
from caffe2torch.plugin import LayerContext, Value, converts, module


@converts("PriorBoxClustered", traits=PRIORS)
def prior_box_clustered(layer: LayerContext, x: Value, image: Value) -> Value:
    """Default boxes of listed widths and heights."""
    p = layer.fields.prior_box_param
    widths, heights = positive(layer, p, "width"), positive(layer, p, "height")
    if not widths or len(widths) != len(heights):
        raise layer.error("needs at least one width, and one height for each.")
    priors = module("PriorBoxClustered", widths, heights)
    return prior_grid(layer, priors, len(widths), x, image)
