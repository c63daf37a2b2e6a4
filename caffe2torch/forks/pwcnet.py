"""PWC-Net."""

from caffe2torch.forks.flownet2 import check_field
from caffe2torch.plugin import LayerContext, Value, converts, module, topic

topic(
    "Warp",
    "pwcnet",
    choices=["--dialect pwcnet: PWC-Net (its second bottom holds a flow)"],
    origin="liteflownet",
)


@converts("Warp", meaning="pwcnet")
def warp_by_flow(layer: LayerContext, x: Value, flow: Value) -> Value:
    """Samples a map where a flow points, and gives 0 beyond its outermost pixels."""
    check_field(layer, x, flow)
    return layer.module(module("FlowWarp", to_edge=False), x, flow)
