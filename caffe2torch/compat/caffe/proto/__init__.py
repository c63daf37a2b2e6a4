"""`caffe.proto`."""

from caffe2torch.compat.caffe.proto import caffe_pb2

__all__ = ["caffe_pb2"]
