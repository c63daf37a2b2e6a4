"""Convolutions, Im2col and the layers with one matrix."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from support.nets import declare, layer
from support.parity import assert_parity_at, assert_portable
from support.strategies import h_w, sides


def windowed(type, fields, *bottoms, top=None):
    parameters = f"convolution_param {{ {fields} }}"
    return layer(type, "y", *(bottoms or "x"), top=top, fields=parameters)


@pytest.mark.parametrize("type", ["Convolution", "Deconvolution", "Im2col"])
@given(data=st.data())
def test_any_geometry_on_any_axes(nets, type, data):
    axes = data.draw(st.sampled_from([2, 0, 1, 3, 4]))
    axis = data.draw(st.sampled_from([1, 0, 2, 3]))
    group = data.draw(st.integers(1, 2))
    ranges = {
        "kernel_size": (1, 3),
        "stride": (1, 3),
        "pad": (0, 2),
        "dilation": (1, 2),
    }
    fields = f"axis: {axis} group: {group} num_output: {3 * group} " + " ".join(
        f"{name}: {list(data.draw(sides(*bounds, axes)))}"
        for name, bounds in ranges.items()
    )
    size = data.draw(sides(1, 6, axes))
    larger = [n + data.draw(st.integers(0, 3)) for n in size]
    shapes = [
        {"x": (*data.draw(sides(1, 2, axis)), 2 * group, *plane)}
        for plane in (size, larger)
    ]
    assert_parity_at(
        nets, windowed(type, fields), *shapes, refusals="needs a map of|would make"
    )


@pytest.mark.parametrize("name", ["hole", "filter_stride"])
def test_other_names_for_dilation(nets, name):
    fields = f"num_output: 2 kernel_size: 3 {h_w(**{name: (2, 3)})}"
    model = assert_parity_at(nets, windowed("Convolution", fields), {"x": (1, 2, 8, 9)})
    assert model.y.dilation == (2, 3)


def test_a_map_smaller_than_the_kernel_is_padded_only_when_it_is(nets):
    text = windowed("Convolution", "num_output: 2 kernel_size: 4 stride: 3")
    sizes = [(2, 9), (3, 3), (8, 2), (11, 12)]
    assert_parity_at(nets, text, *({"x": (2, 3, *size)} for size in sizes))


def test_so_small_a_map_must_be_declared(nets):
    text = declare("x", 1, 3, 9, 9)
    text += windowed("Convolution", "num_output: 2 kernel_size: 3 stride: 2")
    x = torch.ones(1, 3, 9, 2)
    with pytest.raises(RuntimeError, match="Kernel size"):
        nets.load(text)(x)
    assert nets.load(text, input_shapes={"x": x.shape})(x).shape == (1, 2, 4, 1)


@pytest.mark.parametrize("type", ["Convolution", "Deconvolution"])
def test_several_bottoms_share_one_parameter(nets, type):
    text = windowed(type, "num_output: 2 kernel_size: 3", "a", "b", top=["p", "q"])
    shapes = dict.fromkeys("ab", (2, 3, 5, 4))
    assert len(list(assert_parity_at(nets, text, shapes).parameters())) == 2


@given(kernel=sides(1, 3), stride=sides(1, 3), size=sides(3, 7, 3))
def test_convolution_3d(nets, kernel, stride, size):
    fields = (
        f"convolution3d_param {{ num_output: 2 kernel_size: {kernel[0]} pad: 1 "
        f"kernel_depth: {kernel[1]} stride: {stride[0]} temporal_stride: {stride[1]} }}"
    )
    text = layer("Convolution3D", "y", "x", fields=fields)
    shapes = {"x": (1, 3, *size)}, {"x": (2, 3, 8, 5, 6)}
    assert type(assert_parity_at(nets, text, *shapes).y) is nn.Conv3d


@pytest.mark.parametrize(
    ("type", "fields", "shape"),
    [
        ("Convolution", "kernel_size: 2 stride: 2 pad: 1 group: 2", (2, 2, 3, 2, 3, 2)),
        ("Deconvolution", "kernel_size: 2 stride: 2 group: 2", (1, 2, 2, 2, 3, 2)),
        ("Convolution", "kernel_size: 3 stride: 2 axis: 2", (2, 3, 2, 2, 5)),
        ("Im2col", "kernel_size: 2 dilation: 2", (1, 2, 4, 5)),
    ],
)
def test_runtime_modules_are_portable(nets, type, fields, shape):
    text = declare("x", *shape) + windowed(type, f"num_output: 4 {fields}")
    assert_portable(nets.load(text), shape)


@pytest.mark.parametrize(
    ("type", "fields", "message"),
    [
        ("Convolution", "num_output: 4", "needs a kernel_size"),
        ("Convolution", "num_output: 4 kernel_h: 3", "1 or more"),
        ("Convolution", "num_output: 4 kernel_size: [1, 2, 3]", "3 times"),
        ("Convolution", "num_output: 4 kernel_size: 9", "needs a map of 9x9"),
        ("Convolution", "num_output: 4 kernel_size: 1 group: 3", "3 groups"),
        ("Convolution", "num_output: 4 kernel_size: 1 group: 0", "0 groups"),
        ("Convolution", "num_output: 4 kernel_size: 1 axis: 4", "axis 4"),
        ("Convolution", "num_output: 4 kernel_size: 1 hole: 2 dilation: 2", "Keep one"),
        ("Convolution", "num_output: 4 kernel_size: 1 dilation_h: 2", "dilation_h"),
        ("Convolution", "kernel_size: 1", "blob of 0"),
        ("Deconvolution", "num_output: 4 kernel_size: 1 pad: 4", "would make"),
        ("DepthwiseConvolution", "num_output: 4 kernel_size: 1", "CPU and GPU"),
    ],
)
def test_refusals(nets, type, fields, message):
    assert message in nets.refusal(declare("x", 1, 4, 5, 6) + windowed(type, fields))


@given(axis=st.integers(-3, 2), transpose=st.booleans(), bias=st.booleans())
def test_inner_product(nets, axis, transpose, bias):
    fields = f"num_output: 5 axis: {axis} transpose: {transpose} bias_term: {bias}"
    text = layer("InnerProduct", "y", "x", fields=f"inner_product_param {{ {fields} }}")
    assert_parity_at(
        nets, text, {"x": (2, 3, 4)}, {"x": (5, 3, 4)}, refusals="needs blob"
    )


def test_embed_truncates_its_indices(nets):
    fields = "embed_param { input_dim: 4 num_output: 3 }"
    model = nets.load(declare("x", 2) + layer("Embed", "y", "x", fields=fields))
    expected = model.y.weight[[2, 0, 3]] + model.y.bias
    torch.testing.assert_close(model(torch.tensor([2.9, 0.5, 3])), expected)


def margin_net(fields):
    fields = f"margin_inner_product_param {{ num_output: 4 {fields} }}"
    tops = ["y", "lambda"]
    return layer("MarginInnerProduct", "y", "x", "label", top=tops, fields=fields)


@pytest.mark.parametrize("margin", ["SINGLE", "DOUBLE", "TRIPLE", "QUADRUPLE"])
def test_margins(nets, margin):
    text = margin_net(f"type: {margin} base: 3 gamma: 0.5 power: 2 iteration: 1")
    assert_parity_at(nets, text, {"x": (40, 2, 1), "label": (40,)})


def test_margins_compile_to_one_graph(nets):
    model = nets.load(
        declare("x", 2, 3) + declare("label", 2) + margin_net("type: TRIPLE")
    )
    inputs = torch.tensor([[1.0, 2, 3], [3, -1, 0]]), torch.tensor([3.0, 0])
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*inputs), model(*inputs))


def test_lambda_falls_with_each_pass_to_its_floor(nets):
    text = margin_net("type: DOUBLE base: 12 gamma: 1 lambda_min: 3.5")
    model = nets.load(declare("x", 2, 3) + declare("label", 2) + text)
    passes = [model(torch.ones(2, 3), torch.ones(2)) for _ in range(3)]
    assert [tops["lambda"].item() for tops in passes] == pytest.approx([6, 4, 3.5])
    sum(tops["y"].sum() for tops in passes).backward()
    torch.testing.assert_close(model.y.weight.norm(dim=1), torch.ones(4))
