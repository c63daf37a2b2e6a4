"""`caffe2torch run`: pictures in; maps, classes or boxes out."""
