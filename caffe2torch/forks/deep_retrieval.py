"""Deep image retrieval, whose two Python layers make R-MAC descriptors."""

from caffe2torch.plugin import (
    ALIGNED,
    PLAIN,
    LayerContext,
    Value,
    converts,
    method,
    operator,
)

_AGGREGATE = "custom_layers.AggregateLayer"


@converts(_AGGREGATE, traits=PLAIN)
def aggregate(layer: LayerContext, x: Value) -> Value:
    """The sum over all regions."""
    layer.expect_rank(x, 1, 2, 3, 4)
    _check_origin(layer)
    return layer.expression(method(x, "sum", 0, keepdim=True), (1, *x.shape[1:]))


@converts("custom_layers.NormalizeLayer", traits=ALIGNED)
def normalize(layer: LayerContext, x: Value) -> Value:
    """Unit length over the channels."""
    layer.expect_rank(x, 2, 3, 4)
    _check_origin(layer)
    length = method(x, "norm", dim=1, keepdim=True)
    # The ONNX optimizer takes so small a term for zero, but keeps a bound.
    divisor = method(operator("+", length, 1e-8), "clamp", min=1e-8)
    return layer.expression(operator("/", x, divisor), x.shape)


def _check_origin(layer: LayerContext) -> None:
    """Anyone may call a file `custom_layers`, so the name alone proves little."""
    has_settings = layer.fields.python_param.param_str.strip() not in ("", "{}")
    if has_settings or _AGGREGATE not in layer.dialect.files.by_kind:
        raise layer.error(
            "may be another class than deep image retrieval's, which has no settings "
            "and comes with an AggregateLayer. Define it in a --plugin."
        )
