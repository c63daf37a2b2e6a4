"""`caffe2torch run`: images in; maps, classes or boxes out."""
