"""Holds a model to the reference, for nets of a layer or two. One tolerance serves."""

import re

import numpy as np
import torch
from hypothesis import reject

import caffe2torch
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.model.loading import instantiate
from caffe2torch.net.flow import Flow
from caffe2torch.options import Options
from caffe2torch.reference.forward import Forward
from support.nets import declare, layer

TOLERANCE = 1e-5  # of a blob's largest magnitude


def net_text(layers, shapes):
    return "".join(declare(name, *shape) for name, shape in shapes.items()) + layers


def one_layer(type, shapes, fields="", tops=("y",)):
    """A net of one layer, whose bottoms are inputs of these shapes, by name."""
    return net_text(layer(type, "it", *shapes, top=tops, fields=fields), shapes)


def net_for(type, inputs, fields="", tops=("y",)):
    return one_layer(type, {k: np.shape(v) for k, v in inputs.items()}, fields, tops)


def run(model, inputs):
    """The model's outputs as a dict, however many they are."""
    arrays = (np.asarray(inputs[name], np.float32) for name in model.input_names)
    result = model(*map(torch.tensor, arrays))
    return result if isinstance(result, dict) else {model.output_names[0]: result}


def reference_blobs(conversion, inputs, names=None):
    """The reference's last value of each blob, or of those named."""
    flow = Flow(conversion.tree.graph.tops)
    given = {
        top: np.asarray(inputs[top.name], np.float32)
        for top, maker in flow.makers.items()
        if maker.is_input and top.name in inputs
    }
    last = {top.name: top for top in flow.makers if not names or top.name in names}
    known = conversion.supply.of, conversion.dialect, conversion.registry.formulas
    forward = Forward(flow, *known, given, last.values())
    return {name: forward.value(top) for name, top in last.items()}


def assert_same_tops(model, conversion, inputs):
    """Returns the model's tops, once they are seen to be the reference's."""
    expected = reference_blobs(conversion, inputs)
    text = conversion.net.file.path.read_text("utf-8")
    with torch.no_grad():
        found = {name: top.numpy() for name, top in run(model, inputs).items()}
    is_nominal = any(layer.traits.discrete for layer in conversion.net.layers)
    for name, value in conversion.tree.graph.outputs.items():
        assert found[name].shape == expected[name].shape, text
        assert is_nominal or value.shape == expected[name].shape, text
        sizes = np.abs(expected[name])
        margin = TOLERANCE * sizes.max(initial=0.01, where=sizes < 1e38)
        np.testing.assert_allclose(found[name], expected[name], 0, margin, err_msg=text)
    return found


def assert_agree(nets, type, inputs, fields="", tops=("y",), **options):
    """One layer, on inputs that a test chooses. Returns its tops."""
    text = net_for(type, inputs, fields, tops)
    done = prepare(*nets.files(text, **options), Options(**options))
    return assert_same_tops(instantiate(done), done, inputs)


def assert_parity_at(
    nets, layers, declared, *others, low=-1, ties=False, refusals=None, **options
):
    """The model made for the `declared` shapes is right at the `others` too.

    A refusal must match the pattern `refusals`, and then skips those shapes. With
    `ties`, inputs have few distinct values. Returns the model.
    """

    def expected(error):
        assert refusals and re.search(refusals, str(error)), error

    try:
        files = nets.files(net_text(layers, declared), **options)
    except caffe2torch.ConversionError as error:
        expected(error)
        reject()
    model, random = caffe2torch.load(*files, **options), np.random.RandomState(0)
    for shapes in (declared, *others):
        try:
            done = prepare(*files, Options(input_shapes=shapes, **options))
        except caffe2torch.ConversionError as error:
            expected(error)
            continue
        inputs = {
            name: random.randint(-4, 5, s) / 2 if ties else random.uniform(low, 1, s)
            for name, s in shapes.items()
        }
        assert_same_tops(model, done, inputs)
    return model


def assert_follows_reference(nets, type, fields, *bottoms, tops=1, **options):
    """One layer on bottoms x0, x1, ... of these shapes, and of larger ones."""
    shapes = [
        {
            f"x{at}": [n * k for n, k in zip(shape, factors, strict=False)]
            for at, shape in enumerate(bottoms)
        }
        for factors in ([1] * 5, [2, 1, 1, 1, 1], [3, 1, 2, 3, 2], [1, 2, 1, 1, 1])
    ]
    names = [f"y{at}" for at in range(tops)]
    text = layer(type, "it", *shapes[0], top=names, fields=fields)
    assert_parity_at(nets, text, *shapes, ties=True, **options)


def assert_portable(model, *shapes):
    """The model is one graph, takes other dtypes, and has true gradients."""
    torch.manual_seed(0)
    inputs = [torch.rand(shape) + 0.1 for shape in shapes]
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*inputs), model(*inputs))
    inputs = [x.double().requires_grad_() for x in inputs]
    assert torch.autograd.gradcheck(model.double(), inputs, fast_mode=True)
    assert model.to("meta")(*(x.to("meta") for x in inputs)).is_meta


def single(type, fields, *bottoms, tops=1):
    shapes = {f"x{at}": shape for at, shape in enumerate(bottoms)}
    return one_layer(type, shapes, fields, [f"y{at}" for at in range(tops)])
