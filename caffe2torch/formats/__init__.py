"""Caffe's file formats and images: reading them, and writing files whole."""
