"""Caffe's files, read into Caffe's own terms."""
