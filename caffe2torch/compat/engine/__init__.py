"""A net that runs as Caffe's does: a layer at a time, on blobs that scripts can edit.

The converters make the code of every layer. `caffe` and `dnn` are views of this.
"""
