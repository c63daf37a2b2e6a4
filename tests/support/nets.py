"""Small nets, written as text, with seeded weights."""

import itertools

import numpy as np
import pytest

import caffe2torch
from caffe2torch.commands.verify.parity import check_parity
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.formats.schema import message_class
from caffe2torch.options import Options


def declare(name, *shape):
    return f'input: "{name}" input_shape {{ dim: {list(shape)} }}\n'


def layer(type, name, *bottoms, top=None, fields=""):
    """One layer's text. Its top has the layer's name unless `top` gives others."""
    tops = [top or name] if isinstance(top, str | None) else top
    wires = [f'bottom: "{b}"' for b in bottoms] + [f'top: "{t}"' for t in tops]
    return f'layer {{ name: "{name}" type: "{type}" {" ".join(wires)} {fields} }}\n'


def conv(name, bottom, channels, kernel=1, extra="", fields=""):
    size = f"num_output: {channels} kernel_size: {kernel} pad: {kernel // 2}"
    parameters = f"convolution_param {{ {size} {extra} }} {fields}"
    return layer("Convolution", name, bottom, fields=parameters)


def write_caffemodel(path, layers):
    """`layers` holds (name, arrays) pairs."""
    net = message_class("NetParameter")()
    for name, arrays in layers:
        saved = net.layer.add(name=name)
        for array in map(np.asarray, arrays):
            blob = saved.blobs.add(shape={"dim": array.shape})
            # Field 5, packed: far quicker than adding the floats one by one.
            packed = message_class("Datum")(data=array.astype("<f4").tobytes())
            blob.MergeFromString(b"\x2a" + packed.SerializeToString()[1:])
    path.write_bytes(net.SerializeToString())
    return path


class Nets:
    """Writes nets into a folder of their own."""

    def __init__(self, folder):
        self.folder = folder
        self.numbers = itertools.count()

    def prototxt(self, text):
        path = self.folder / f"net{next(self.numbers)}.prototxt"
        path.write_text(text, "utf-8")
        return path

    def files(self, text, **options):
        """A prototxt, and a caffemodel with seeded values for all that it needs."""
        prototxt = self.prototxt(text)
        draft = prepare(prototxt, None, Options(**{**options, "init_missing": True}))
        random, layers = np.random.RandomState(0), []
        for source in draft.tree.graph.tops:
            blobs = []
            for blob in draft.supply.of(source):
                # Vectors are positive, since some of them are variances.
                is_vector = blob.size in (1, *blob.shape)
                spread = (3 * len(blob) / blob.size) ** 0.5 if blob.ndim else 1
                low, high = (0.5, 1.5) if is_vector else (-spread, spread)
                blobs.append(random.uniform(low, high, blob.shape))
            layers.append((source.name, blobs))
        return prototxt, write_caffemodel(prototxt.with_suffix(".caffemodel"), layers)

    def load(self, text, **options):
        return caffe2torch.load(*self.files(text, **options), **options)

    def convert(self, text, **options):
        files = self.files(text, **options)
        return caffe2torch.convert(*files, files[0].with_suffix(""), **options)

    def assert_parity(self, text, verdict="agrees", **options):
        """The emitted model agrees with the reference at every layer."""
        conversion = prepare(*self.files(text, **options), Options(**options))
        report = check_parity(conversion)
        assert report.verdict == verdict, text
        return report

    def refusal(self, text, **options):
        """The message with which a net is refused, though fillers are allowed."""
        with pytest.raises(caffe2torch.ConversionError) as caught:
            caffe2torch.load(self.prototxt(text), **{"init_missing": True, **options})
        return str(caught.value)
