"""The ports of MobileNet and ShuffleNet."""

from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.layers.convolution import convolution, filter_each
from caffe2torch.plugin import (
    ALIGNED,
    MOVES,
    PLAIN,
    LayerContext,
    Value,
    converts,
    module,
)


@converts("ConvolutionDepthwise", traits=PLAIN)
def convolution_depthwise(layer: LayerContext, x: Value) -> list[Value]:
    """`nn.Conv2d` with one filter a channel, whatever `num_output` and `group` say."""
    layer.expect_rank(x, 4)
    layer.fields.convolution_param.ignore("num_output", "group")
    return filter_each(layer, [x], x.shape[1], x.shape[1])


@converts("DepthwiseConvolution", traits=PLAIN)
def depthwise_convolution(layer: LayerContext, x: Value, *others: Value) -> list[Value]:
    """`nn.Conv2d` with one filter a channel."""
    p = layer.fields.convolution_param
    layer.expect_rank(x, 4)
    if {p.group, p.num_output} != {x.shape[1]} or set(p.dilation) - {1}:
        raise layer.error(
            f"needs group and num_output to be {x.shape[1]}, and no dilation: "
            "otherwise its fork's CPU and GPU code disagree. For the CPU's result, "
            "change its type to Convolution."
        )
    return convolution(layer, x, *others)


@converts("ReLU6", traits=ALIGNED)
def relu6(layer: LayerContext, x: Value) -> Value:
    """`nn.ReLU6`, or a capped `nn.LeakyReLU`."""
    slope = layer.fields.relu6_param.negative_slope
    rectifier = module("LeakyReLU6", slope) if slope else module("nn.ReLU6")
    return layer.module(rectifier, x, role="activation")


@converts("ShuffleChannel", traits=MOVES)
def shuffle_channel(layer: LayerContext, x: Value) -> Value:
    """`nn.ChannelShuffle`."""
    groups = layer.fields.shuffle_channel_param.group
    refuse_in_place(layer)
    layer.expect_rank(x, 3, 4)
    if not groups or x.shape[1] % groups:
        raise layer.error(f"cannot split {x.shape[1]} channels into {groups} groups.")
    return layer.module(module("nn.ChannelShuffle", groups), x)
