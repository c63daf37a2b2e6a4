"""Compares one emitted model with the reference at several input sizes."""

import numpy as np
import torch
from hypothesis import assume
from hypothesis import strategies as st

import caffe2torch
from caffe2torch.options import Options
from caffe2torch.pipeline import prepare
from caffe2torch.reference.forward import forward
from support.nets import declare


def sides(low, high, axes=2):
    return st.tuples(*[st.integers(low, high)] * axes)


def h_w(**fields):
    """`h_w(pad=(1, 2))` is "pad_h: 1 pad_w: 2"."""
    return " ".join(f"{name}_h: {h} {name}_w: {w}" for name, (h, w) in fields.items())


def net_text(layers, shapes):
    return "".join(declare(name, *shape) for name, shape in shapes.items()) + layers


def assert_parity_at(nets, layers, declared, *others, low=-1, **options):
    """The model made for the `declared` shapes is right at the `others` too.

    Shapes at which the net is refused are skipped. Returns the model.
    """
    try:
        files = nets.files(net_text(layers, declared), **options)
    except caffe2torch.ConversionError:
        assume(False)
    model = caffe2torch.load(*files, **options)
    for shapes in (declared, *others):
        try:
            done = prepare(*files, Options(input_shapes=shapes, **options))
        except caffe2torch.ConversionError:
            continue
        random = np.random.RandomState(0)
        inputs = {n: np.float32(random.uniform(low, 1, s)) for n, s in shapes.items()}
        graph = done.tree.graph
        tops = forward(list(graph.tops), done.weights, done.dialect, inputs)
        truth = {blob.name: value for blob, value in tops}
        found = model(*(torch.tensor(inputs[name]) for name in model.input_names))
        found = found if isinstance(found, dict) else {model.output_names[0]: found}
        for name, value in found.items():
            assert value.shape == truth[name].shape == graph.outputs[name].shape
            np.testing.assert_allclose(value.detach(), truth[name], 1e-5, 1e-5)
    return model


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
