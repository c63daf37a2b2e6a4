"""Layers without bottoms."""

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reference.forward import Context, computes


@computes("DummyData")
def dummy_data(layer: Context) -> list[Array]:
    p = layer.fields.dummy_data_param
    values = [filler.value for filler in p.data_filler] or [0]
    tops = []
    for i in range(len(layer.source.tops)):
        if p.shape:
            shape = p.shape[i % len(p.shape)].dim
        else:
            shape = [n[i % len(n)] for n in (p.num, p.channels, p.height, p.width)]
        tops.append(np.full(shape, values[i % len(values)]))
    return tops
