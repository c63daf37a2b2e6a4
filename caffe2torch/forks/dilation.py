"""Dilation networks."""

from caffe2torch.plugin import Traits, layer_type

layer_type("ImageLabelData", traits=Traits(data="images"))
