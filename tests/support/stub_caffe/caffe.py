"""The part of pycaffe that the dump script uses, computed by the NumPy reference.

As in Caffe, a blob has one array, which a layer that works in place overwrites. It has
no `_top_ids`, as old forks have none.
"""

import sys
from types import SimpleNamespace

import numpy as np

from caffe2torch.compiler.lowering.registry import built_in
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.formats.files import open_file
from caffe2torch.formats.schema import message_class
from caffe2torch.net.net import read_net
from caffe2torch.net.weights import SavedWeights
from caffe2torch.options import Options
from caffe2torch.reference.forward import Forward

TRAIN, TEST = "train", "test"
sys.modules["caffe.proto"] = SimpleNamespace(
    caffe_pb2=SimpleNamespace(NetParameter=message_class("NetParameter"))
)


class Net:
    def __init__(self, prototxt, phase):
        tops = [
            t.name
            for x in read_net(
                open_file(prototxt), Options(phase=phase), built_in().traits
            ).layers
            for t in x.tops
        ]
        options = Options(phase=phase, init_missing=True, outputs=tops)
        self.done = prepare(prototxt, None, options)
        graph = self.done.tree.graph
        self.inputs = [value.name for value in graph.inputs]
        self.blobs = {
            value.name: SimpleNamespace(data=np.zeros(value.shape, np.float32))
            for value in graph.inputs
        }
        self.layers = [layer for layer in self.done.net.layers if layer.bottoms]
        self._layer_names = [layer.name for layer in self.layers]
        for layer in self.layers:
            for top in layer.tops:
                self.blobs.setdefault(top.name, SimpleNamespace(data=None))

    def copy_from(self, path):
        saved = SavedWeights(self.done.net, open_file(path))
        self.done.supply.blobs.update(saved.blobs)

    def _forward(self, start, end):
        done = self.done
        known = done.supply.of, done.dialect, done.registry.formulas
        reference = Forward(done.net.flow, *known, {}, ())
        for layer in self.layers[start : end + 1]:
            bottoms = [self.blobs[b.name].data for b in layer.bottoms]
            for top, value in reference.compute(layer, bottoms).items():
                self.blobs[top.name].data = value
