"""The converted model behaves as PyTorch users expect."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import torch

import caffe2torch
from support import DEMO, FIXTURES
from support.nets import declare, layer

X = torch.tensor(np.load(FIXTURES / "demo/expected.npz")["input/data"])


@pytest.fixture(params=[{}, {"any_size": True}], ids=["default", "any_size"])
def model(request):
    return caffe2torch.load(*DEMO, **request.param)


def test_copies_compute_the_same(model):
    fresh = type(model)().eval()
    fresh.load_state_dict(model.state_dict())
    for other in (fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(X), model(X))
    assert "def forward" in inspect.getsource(type(model))


def test_other_dtypes_and_devices(model):
    expected = model(X)
    with torch.autocast("cpu", torch.bfloat16):
        assert (model(X) - expected).abs().mean() < 0.01
    torch.testing.assert_close(model.double()(X.double()).float(), expected)
    assert model.to("meta", torch.half)(X.to("meta", torch.half)).dtype == torch.half


def test_gradients_reach_every_learning_parameter(model):
    model.train()(X)[:, 1].sum().backward()
    assert all(p.grad.any() for p in model.parameters() if p.requires_grad)


def test_hooks_see_a_stage(model):
    seen = []
    model.conv3.register_forward_hook(lambda _, __, output: seen.append(output.shape))
    model(X)
    assert seen == [(1, 32, 13, 13)]


def test_compile_and_export_take_the_whole_graph(model):
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(X), model(X))
    torch.testing.assert_close(torch.export.export(model, (X,)).module()(X), model(X))


def test_a_fixed_pyramid_takes_caffes_sizes_and_explains_the_rest():
    model = caffe2torch.load(*DEMO)
    assert model(torch.zeros(3, 3, 95, 102)).shape == (3, 2, 97, 97)
    for size in (94, 103):
        with pytest.raises(
            ValueError, match=r"\(95, 95\) and \(102, 102\).*--any-size"
        ):
            model(torch.zeros(1, 3, size, 97))


def test_a_linear_layer_takes_any_map_of_its_area(nets):
    fc = layer("InnerProduct", "fc", "data", fields="inner_product_param{num_output:2}")
    model = nets.load(declare("data", 1, 3, 4, 6) + fc)
    assert model(torch.zeros(5, 3, 6, 4)).shape == (5, 2)
    with pytest.raises(ValueError, match=r"\(4, 6\).*72 features.*75"):
        model(torch.zeros(1, 3, 5, 5))


def test_any_size_is_exact_at_the_declared_size_with_uneven_bins():
    model = caffe2torch.load(*DEMO, any_size=True)
    assert torch.equal(model(X), caffe2torch.load(*DEMO)(X))
    assert model(torch.zeros(1, 3, 41, 193)).shape == (1, 2, 41, 193)
