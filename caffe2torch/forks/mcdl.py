"""MCDL."""

from caffe2torch.plugin import Traits, layer_type

layer_type("MCWindowData", traits=Traits(data="images"))
