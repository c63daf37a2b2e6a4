"""SENet."""

from caffe2torch.compiler.layers.bottoms import refuse_in_place, with_trailing_axes
from caffe2torch.plugin import PLAIN, LayerContext, Value, converts, operator


@converts("Axpy", traits=PLAIN)
def axpy(layer: LayerContext, a: Value, x: Value, y: Value) -> Value:
    """SENet's `a * x + y`, with one `a` for each channel of each sample."""
    layer.expect_rank(x, 4)
    if a.shape not in (x.shape[:2], (*x.shape[:2], 1, 1)):
        raise layer.mismatch(a, x)
    if x.shape != y.shape:
        raise layer.mismatch(x, y)
    refuse_in_place(layer)
    product = operator("*", with_trailing_axes(a, 4 - len(a.shape)), x)
    scaled = layer.expression(product, x.shape, "scale", "scaled")
    return layer.expression(operator("+", scaled, y), x.shape, "add")
