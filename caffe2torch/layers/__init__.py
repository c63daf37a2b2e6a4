"""From Caffe's layers to graph nodes: one file a family, one function a layer type."""
