"""C3D, and the other forks for video."""

from caffe2torch.compiler.layers.convolution import convolve
from caffe2torch.compiler.layers.geometry import Window
from caffe2torch.compiler.layers.linear import weight_and_bias
from caffe2torch.compiler.layers.pooling import Windows, pool_tops
from caffe2torch.plugin import (
    PLAIN,
    LayerContext,
    Message,
    Shape,
    Traits,
    Value,
    converts,
    layer_type,
)

layer_type("VideoData", traits=Traits(data="records", tops={1: "classes"}))
layer_type(
    *("NdConvolution", "NdPooling"),
    *("CuDNNBatchNorm", "CuDNNConvolution", "CuDNNDeConvolution"),
    refusal="its fork runs it only through cuDNN, so no values hold a port to it",
)


@converts("Convolution3D", traits=PLAIN)
def convolution_3d(layer: LayerContext, x: Value) -> Value:
    """`nn.Conv3d`."""
    p = layer.fields.convolution3d_param
    layer.expect_rank(x, 5)
    p.ignore("group", "filter_group")  # neither changes the fork's result
    window = Window(*clip_window(layer, p, p.temporal_pad), (1, 1, 1))
    filters = (p.num_output, x.shape[1], *window.kernel)
    weights = weight_and_bias(layer, p, filters, p.num_output)
    return convolve(layer, x, window, p.num_output, 1, weights, transposed=False)


@converts("Pooling3D", traits=Traits(keeps="range"))
def pooling_3d(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """`nn.MaxPool3d`, or the runtime's pools."""
    p = layer.fields.pooling3d_param
    layer.expect_rank(x, 5)
    if p.pool == "STOCHASTIC" or (p.pool == "MAX" and p.pad):
        raise layer.error("can only pool by MAX without a pad, or by AVE.")
    return pool_tops(
        layer, x, p.pool, Windows(*clip_window(layer, p, 0), keep_last=True)
    )


def clip_window(
    layer: LayerContext, p: Message, temporal_pad: int
) -> tuple[Shape, Shape, Shape]:
    """Kernel, stride and pad of C3D's layers, which give time apart from space."""
    kernel = (p.kernel_depth, p.kernel_size, p.kernel_size)
    stride = (p.temporal_stride, p.stride, p.stride)
    if 0 in kernel + stride:
        raise layer.error(
            "needs kernel_size, kernel_depth and both strides to be 1 or more."
        )
    return kernel, stride, (temporal_pad, p.pad, p.pad)
