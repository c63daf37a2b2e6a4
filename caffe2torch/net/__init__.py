"""A net in Caffe's own terms: layers, their traits, blobs and weights."""
