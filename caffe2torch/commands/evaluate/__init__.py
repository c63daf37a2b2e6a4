"""`caffe2torch evaluate`, and the scores that `run` and `train` share with it."""
