"""The ports of MobileNet and ShuffleNet."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.activations import leaky
from caffe2torch.reference.layers.convolution import Taps, convolution, correlate

computes("DepthwiseConvolution")(convolution)


@computes("ConvolutionDepthwise")
def convolution_depthwise(layer: Context, x: Array) -> Array:
    return correlate(x, layer.blobs, Taps.of(layer, 2), x.shape[1])


@computes("ReLU6")
def relu6(layer: Context, x: Array) -> Array:
    return leaky(x, layer.fields.relu6_param.negative_slope).clip(None, 6)


@computes("ShuffleChannel")
def shuffle_channel(layer: Context, x: Array) -> Array:
    groups = layer.fields.shuffle_channel_param.group
    return x[:, np.arange(x.shape[1]).reshape(groups, -1).T.ravel()]
