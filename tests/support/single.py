"""Nets of one layer, checked at two sizes."""

import numpy as np
import torch
from hypothesis import reject
from hypothesis import strategies as st

import caffe2torch
from caffe2torch.options import Options
from caffe2torch.pipeline import prepare
from caffe2torch.reference.forward import forward
from support.nets import declare, layer

AXES = st.integers(-3, 3)
FLAGS = st.sampled_from(["true", "false"])
NUMBERS = st.sampled_from([0.5, -1, 0, 1, 2, -0.25, 10])


def shapes(fewest=1, most=4):
    return st.lists(st.integers(1, 4), min_size=fewest, max_size=most)


def block(name, always=None, **optional):
    """The text of a parameter block, with any choice of its optional fields."""

    def text(fields):
        parts = (f"{key}: {value}" for key, value in fields.items() if value != [])
        return f"{name} {{ {' '.join(parts)} }}"

    return st.fixed_dictionaries(always or {}, optional=optional).map(text)


def single(type, fields, *bottoms, tops=1):
    """A layer whose bottoms x0, x1, ... have these shapes. Its tops are y0, y1, ..."""
    names = [f"x{index}" for index in range(len(bottoms))]
    inputs = "".join(declare(n, *s) for n, s in zip(names, bottoms, strict=True))
    top = [f"y{index}" for index in range(tops)]
    return inputs + layer(type, "it", *names, top=top, fields=fields)


def assert_follows_reference(nets, type, fields, *bottoms, tops=1, **options):
    """At the declared size, and at each larger one that would convert as well."""
    try:
        files = nets.files(single(type, fields, *bottoms, tops=tops), **options)
    except caffe2torch.ConversionError:
        reject()
    model, random = caffe2torch.load(*files, **options), np.random.RandomState(0)
    for factors in ([1] * 5, [2, 1, 1, 1, 1], [3, 1, 2, 3, 2], [1, 2, 1, 1, 1]):
        sizes = [[n * k for n, k in zip(s, factors, strict=False)] for s in bottoms]
        resized = nets.prototxt(single(type, fields, *sizes, tops=tops))
        try:
            done = prepare(resized, files[1], Options(**options))
        except caffe2torch.ConversionError:
            assert max(factors) > 1
            continue
        # Few distinct values, so that ties and exact zeros occur.
        inputs = {
            f"x{index}": np.float32(random.randint(-4, 5, size) / 2)[...]
            for index, size in enumerate(sizes)
        }
        graph = done.tree.graph
        found = model(*(torch.tensor(inputs[name]) for name in model.input_names))
        found = found if isinstance(found, dict) else {"y0": found}
        layers = forward(list(graph.tops), done.weights, done.dialect, inputs)
        expected = {blob.name: value for blob, value in layers}
        for name, value in graph.outputs.items():
            assert found[name].shape == expected[name].shape == value.shape
            np.testing.assert_allclose(found[name].detach(), expected[name], 1e-4, 1e-4)
