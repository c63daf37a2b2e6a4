"""The modules of stock Caffe's layers."""
