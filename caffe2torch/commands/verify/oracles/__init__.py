"""What says which values Caffe computes."""
