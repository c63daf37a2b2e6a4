"""Runs one layer on chosen values, since noise makes no sensible boxes."""

import numpy as np
import torch

from caffe2torch.loading import instantiate
from caffe2torch.options import Options
from caffe2torch.pipeline import prepare
from caffe2torch.reference.forward import forward
from support.nets import declare, layer


def lone_layer(type, fields, shapes, tops=None):
    """A net of one layer, with an input for each of `shapes`, a dict by name."""
    inputs = "".join(declare(name, *shape) for name, shape in shapes.items())
    return inputs + layer(type, "y", *shapes, top=tops, fields=fields)


def agreed(nets, type, fields, inputs, tops=None, **options):
    """The layer's tops, once the model is seen to give the reference's."""
    inputs = {name: np.array(x, np.float32) for name, x in inputs.items()}
    text = lone_layer(type, fields, {n: x.shape for n, x in inputs.items()}, tops)
    done = prepare(nets.prototxt(text), None, Options(**options))
    found = instantiate(done)(*map(torch.tensor, inputs.values()))
    found = found if isinstance(found, dict) else {"y": found}
    truth = dict(forward(done.net.layers, done.weights, done.dialect, inputs))
    expected = [truth[top] for top in done.net.layers[-1].tops]
    for name, value in zip(tops or ["y"], expected, strict=True):
        assert found[name].shape == value.shape, text
        margin = 1e-5 * np.abs(value).max(initial=1, where=np.isfinite(value))
        np.testing.assert_allclose(found[name], value, 0, margin, err_msg=text)
    return expected if tops else expected[0]


def block(name, **fields):
    """A parameter block. Lists repeat their field, and None leaves it out."""
    entries = (
        f"{key}: {str(one).lower() if isinstance(one, bool) else one}"
        for key, value in fields.items()
        for one in (value if isinstance(value, list) else [value])
        if one is not None
    )
    return f"{name} {{ {' '.join(entries)} }}"


def random_boxes(random, count, spread=0.3):
    corners = random.uniform(0, 1 - spread, (count, 2))
    return np.hstack([corners, corners + random.uniform(0.05, spread, (count, 2))])
