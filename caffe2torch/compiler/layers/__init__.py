"""The converters of stock Caffe's layers: one file a family, one function a type."""
