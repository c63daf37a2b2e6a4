"""One layer, run on inputs that a test chooses: labels, flags, ties."""

import numpy as np
import torch

from caffe2torch.loading import instantiate
from caffe2torch.options import Options
from caffe2torch.pipeline import prepare
from caffe2torch.reference.forward import forward
from support.nets import declare, layer


def one_layer(type, shapes, fields="", tops=("y",)):
    """A net of one layer, whose bottoms are inputs of these shapes, by name."""
    inputs = "".join(declare(name, *shape) for name, shape in shapes.items())
    return inputs + layer(type, "it", *shapes, top=tops, fields=fields)


def net_for(type, inputs, fields="", tops=("y",)):
    return one_layer(type, {k: np.shape(v) for k, v in inputs.items()}, fields, tops)


def run(model, inputs):
    """The model's outputs as a dict, however many they are."""
    arrays = (np.asarray(inputs[name], np.float32) for name in model.input_names)
    result = model(*map(torch.tensor, arrays))
    return result if isinstance(result, dict) else {model.output_names[0]: result}


def assert_agree(nets, type, inputs, fields="", tops=("y",), **options):
    """The model and the reference give the same tops, which are returned."""
    text = net_for(type, inputs, fields, tops)
    done = prepare(*nets.files(text, **options), Options(**options))
    inputs = {name: np.asarray(x, np.float32) for name, x in inputs.items()}
    blobs = forward(list(done.tree.graph.tops), done.weights, done.dialect, inputs)
    expected = {blob.name: value for blob, value in blobs}
    with torch.no_grad():
        found = {k: v.numpy() for k, v in run(instantiate(done), inputs).items()}
    for name in tops:
        shapes = found[name].shape, done.tree.graph.outputs[name].shape
        assert shapes == (expected[name].shape,) * 2, text
        margin = 1e-5 * np.abs(np.nan_to_num(expected[name])).max() + 1e-7
        np.testing.assert_allclose(found[name], expected[name], 0, margin, err_msg=text)
    return found
