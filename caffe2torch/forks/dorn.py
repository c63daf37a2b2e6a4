"""DORN, which estimates depth by ordinal regression."""

from caffe2torch.plugin import LayerContext, Traits, Value, converts, module


@converts(
    "ordinal_decode_layer.OrdinalDecodeLayer",
    traits=Traits(discrete=True, pixels="aligned"),
)
def ordinal_decode(layer: LayerContext, x: Value) -> Value:
    """How many pairs of channels have the second larger: DORN's depth bin."""
    layer.expect_rank(x, 4)
    layer.fields.python_param.ignore("param_str")  # it never reads it
    if x.shape[0] != 1:
        raise layer.error(
            "repeats the whole batch for each sample, by accident. Declare a batch of "
            "1: the model then gives one map a sample, for any batch."
        )
    return layer.module(module("OrdinalDecode"), x, shape=(1, 1, *x.shape[2:]))
