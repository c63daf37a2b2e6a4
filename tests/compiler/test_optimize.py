"""`--optimize`: each rewrite happens where it is exact, and only there."""

import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import caffe2torch
from caffe2torch.runtime.fast import FastLRN, FastMish, FastUpsample
from caffe2torch.runtime.fast_convolution import FastConv2d
from support import DEMO, FIXTURES, assert_ruff_clean, import_file, run_python
from support.nets import conv, declare, layer, write_caffemodel

DATA = declare("data", 2, 3, 12, 10)
X = torch.tensor(np.load(FIXTURES / "demo/expected.npz")["input/data"])


def assert_near(found, expected):
    torch.testing.assert_close(
        found, expected, rtol=0, atol=2e-5 * expected.abs().max().item()
    )


def optimized(nets, text, **options):
    """The optimized model's kinds of module, once it is shown to equal the default."""
    files = nets.files(text)
    plain, fast = (caffe2torch.load(*files, optimize=on, **options) for on in (0, 1))
    x = torch.randn(2, 3, 12, 10)
    before, results = x.clone(), [model(x) for model in (fast, plain)]
    for name in plain.output_names:
        assert_near(*(r[name] if isinstance(r, dict) else r for r in results))
    assert torch.equal(x, before)
    return [type(m).__name__ for m in fast.modules() if not list(m.children())]


def norm(fields=""):
    return layer("BatchNorm", "norm", "conv", fields=fields) + layer(
        "Scale", "s", "norm"
    )


def test_norms_fold_into_the_convolution(nets):
    assert optimized(nets, DATA + conv("conv", "data", 4, 3) + norm()) == ["FastConv2d"]


def test_a_norm_stays_if_its_input_is_needed_or_it_uses_the_batch(nets):
    start = DATA + conv("conv", "data", 4)
    assert "BatchNorm2d" in optimized(nets, start + norm(), outputs=["conv", "s"])
    batch = norm("batch_norm_param { use_global_stats: false }")
    assert "SummingBatchNorm" in optimized(nets, start + batch)


def test_folding_parts_shared_filters(nets):
    shared = 'param { name: "w" }'
    text = DATA + conv("conv", "data", 3, fields=shared) + norm()
    text += layer("TanH", "tanh", "s") + conv("next", "tanh", 3, fields=shared)
    assert optimized(nets, text) == ["FastConv2d", "Tanh", "FastConv2d"]


def pyramid(head="kernel_size: 3 pad: 1", axis=1):
    text = DATA
    for k in (5, 12):
        bins = f"pooling_param {{ pool: AVE kernel_size: {k} stride: {k} }}"
        text += layer("Pooling", f"pool{k}", "data", fields=bins)
        size = "interp_param { height: 12 width: 10 }"
        text += layer("Interp", f"up{k}", f"pool{k}", fields=size)
    join = f"concat_param {{ axis: {axis} }}"
    text += layer("Concat", "all", "up5", "data", "up12", fields=join)
    filters = f"convolution_param {{ num_output: 6 {head} }}"
    return text + layer("Convolution", "head", "all", fields=filters)


@pytest.mark.parametrize("any_size", [False, True])
@pytest.mark.parametrize(
    "head",
    ["kernel_size: 3 pad: 1", "kernel_size: 1", "kernel_size: 5 pad: 4 dilation: 2"],
)
def test_a_pyramids_bins_are_convolved_before_resizing(nets, head, any_size):
    assert optimized(nets, pyramid(head), any_size=any_size)[-1] == "PyramidConv2d"


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        (pyramid("kernel_size: 3"), None),
        (pyramid("kernel_size: 1 stride: 2"), None),
        (pyramid("kernel_size: 1 group: 3"), None),
        (pyramid(axis=0), None),
        (pyramid(), ["all", "head"]),
    ],
)
def test_any_other_pyramid_stays(nets, text, outputs):
    assert "PyramidConv2d" not in optimized(nets, text, outputs=outputs)


def test_a_sum_overwrites_only_a_private_convolution(nets):
    text = DATA + conv("conv", "data", 3) + layer("Eltwise", "sum", "data", "conv")
    for outputs, in_place in (["sum"], True), (["conv", "sum"], False):
        optimized(nets, text, outputs=outputs)
        source = nets.convert(text, outputs=outputs, optimize=True) / "model.py"
        assert (".add_(data)" in source.read_text()) == in_place


@given(
    kernel=st.sampled_from([3, 5]),
    side=st.integers(5, 7),
    dilation=st.integers(1, 4),
    padded=st.floats(0, 1),
    size=st.tuples(st.integers(9, 70), st.integers(9, 70)),
    channels=st.sampled_from([3, 520]),
    bias=st.booleans(),
)
def test_winograd_equals_the_direct_convolution(
    kernel, side, dilation, padded, size, channels, bias
):
    torch.manual_seed(0)
    shape = (channels, 5, kernel, 1, round(padded * dilation * (kernel // 2)), dilation)
    direct = nn.Conv2d(*shape, bias=bias)
    fast = FastConv2d(*shape, bias=bias, tile=side - kernel + 1)
    fast.load_state_dict(direct.state_dict() | {"weight": direct.weight.movedim(1, 3)})
    x = torch.randn(2, channels, *(max(n, (kernel - 1) * dilation + 1) for n in size))
    with torch.no_grad():
        assert_near(fast(x), direct(x))


def test_no_rounding_changes_before_a_pooling_mask(nets):
    window = "kernel_size: 2 stride: 2"
    text = declare("x", 1, 128, 50, 50) + conv("conv", "x", 128, 3) + norm()
    pool, unpool = (f"{un}pooling_param {{ {window} }}" for un in ("", "un"))
    text += layer("Pooling", "pool", "s", top=["pool", "mask"], fields=pool)
    text += layer("Unpooling", "up", "pool", "mask", fields=unpool)
    files = nets.files(text + conv("after", "up", 128, 3))
    plain, fast = (
        caffe2torch.load(*files, optimize=on, outputs=["up", "after"]) for on in (0, 1)
    )
    x = torch.randn(1, 128, 50, 50)
    assert fast.after.tile and torch.equal(fast(x)["up"], plain(x)["up"])


def test_winograd_is_chosen_only_for_wide_filters(nets):
    text = declare("data", 1, 3, 50, 50) + conv("thin", "data", 128, 3)
    text += conv("wide", "thin", 128, 3) + conv("five", "wide", 128, 5)
    model = nets.load(text + conv("point", "five", 129), optimize=True, flat=True)
    assert [module.tile for module in model.children()] == [0, 5, 3, 0]


@pytest.mark.parametrize(
    "filters",
    [
        "num_output: 4 kernel_size: 1 stride: 3 pad: 1",
        "num_output: 60 kernel_size: 9 bias_term: false",
        "num_output: 60 kernel_size: 5 dilation: 2",
        "num_output: 6 kernel_size: 1 group: 3",
        "num_output: 3 kernel_size: [3, 1] pad: [2, 0] stride: [1, 2] group: 3",
    ],
)
@pytest.mark.parametrize(
    "activation",
    [("ReLU", ""), ("ReLU", "relu_param { negative_slope: -2 }"), ("ReLU6", "")],
)
def test_a_convolution_takes_its_activation(nets, filters, activation):
    fields = f"convolution_param {{ {filters} }}"
    text = DATA + layer("Convolution", "c", "data", fields=fields)
    text += layer(activation[0], "out", "c", fields=activation[1])
    assert optimized(nets, text) == ["FastConv2d"]
    assert len(optimized(nets, text, outputs=["c", "out"])) == 2


RESIDUAL = DATA + conv("skip", "data", 4, 3) + conv("inner", "skip", 4, 3)
RESIDUAL += conv("branch", "inner", 4, 3)
RESIDUAL += layer("Eltwise", "sum", "skip", "branch") + layer("ReLU", "out", "sum")


@pytest.mark.parametrize(
    ("more", "outputs", "fused"),
    [
        ("", ["out"], True),
        ("", ["skip", "out"], False),
        (conv("later", "skip", 4, 3), ["out", "later"], False),
        (layer("Dropout", "view", "skip"), ["out", "view"], False),
    ],
)
def test_a_skip_is_overwritten_only_after_its_last_use(nets, more, outputs, fused):
    assert ("ReLU" not in optimized(nets, RESIDUAL + more, outputs=outputs)) == fused


def test_a_convolution_never_adds_onto_its_own_input(nets):
    text = RESIDUAL + layer("Eltwise", "short", "skip", "inner")
    assert "ReLU" in optimized(nets, text + layer("ReLU", "y", "short"), outputs=["y"])


@pytest.mark.parametrize("activation", ["ReLU", "ReLU6"])
def test_maps_large_enough_to_pack_for_give_the_same(nets, activation):
    text = RESIDUAL + conv("last", "out", 8, 3) + layer(activation, "y", "last")
    x = 20 * torch.randn(1, 3, 90, 80)
    assert_near(nets.load(text, optimize=True)(x), nets.load(text)(x))


def test_gradients_still_reach_the_input(nets):
    x, found = torch.randn(2, 3, 12, 10, requires_grad=True), []
    for optimize in (True, False):
        found += torch.autograd.grad(nets.load(RESIDUAL, optimize=optimize)(x).sum(), x)
    assert_near(*found)


@pytest.mark.parametrize("tile", [0, 4])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_packed_filters_follow_the_weights_and_take_any_size(tile, mode):
    with mode():
        fast = FastConv2d(40, 24, 3, padding=1, bias=False, tile=tile)
        for size in (30, 3, 61, 301):
            x, weight = torch.randn(1, 40, size, 9), torch.randn(24, 40, 3, 3)
            expected = nn.functional.conv2d(x, weight, padding=1)
            fast.load_state_dict({"weight": weight.movedim(1, 3)})
            first = fast(x)
            assert_near(fast(x.repeat(2, 1, 1, 1)), expected.repeat(2, 1, 1, 1))
            assert_near(copy.deepcopy(fast)(x), expected)
            if mode is torch.no_grad:
                fast.weight.neg_()
                assert_near(fast(x), -expected)
            assert_near(first, expected)


@pytest.mark.parametrize(
    ("outputs", "kernel", "count"), [(2, 1, 1), (9, 1, 2), (2, 3, 2)]
)
def test_a_narrowing_1x1_merges_into_the_convolution_before(
    nets, outputs, kernel, count
):
    text = (
        DATA + conv("conv", "data", 8, 3) + norm() + conv("out", "s", outputs, kernel)
    )
    assert len(optimized(nets, text)) == count
    assert len(optimized(nets, text, outputs=["s", "out"])) == 2


def test_a_large_resize_equals_torchs():
    x = torch.randn(2, 64, 5, 5)
    first = FastUpsample(zoom=64)(x)
    expected = nn.Upsample(257, mode="bilinear", align_corners=True)(x)
    assert_near(FastUpsample(257)(-x), -expected)
    assert_near(first, expected)


def test_shared_filters_stay_shared_in_the_folder(nets):
    shared = 'param { name: "w" } param { name: "b" }'
    text = (
        DATA
        + conv("a", "data", 3, 3, fields=shared)
        + conv("b", "a", 3, 3, fields=shared)
    )
    model = import_file(nets.convert(text, optimize=True) / "model.py").load()
    x = torch.randn(2, 3, 12, 10)
    assert model.a.weight is model.b.weight
    assert_near(model(x), nets.load(text)(x))


@pytest.mark.parametrize(("largest", "kept"), [(1, 0), (1e-15, 1e-20)])
def test_a_tiny_weight_is_zeroed_only_beside_far_larger_ones(nets, largest, kept):
    saved = [("conv", [np.reshape([largest, 1e-20, 0], (1, 3, 1, 1)), [0]])]
    weights = write_caffemodel(nets.folder / "tiny.caffemodel", saved)
    prototxt = nets.prototxt(DATA + conv("conv", "data", 1))
    model = caffe2torch.load(prototxt, weights, optimize=True)
    assert torch.equal(model.conv.weight.flatten(), torch.tensor([largest, kept, 0.0]))


def test_fast_mish_equals_torchs():
    x = torch.cat([torch.linspace(-50, 50, 1001), torch.tensor([-1e30, 1e30])])
    for dtype in (torch.float32, torch.bfloat16):
        found, expected = FastMish()(x.to(dtype)), nn.Mish()(x.to(dtype))
        torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-15)


def test_fast_lrn_equals_torchs():
    x, arguments = 50 * torch.randn(2, 7, 4, 3), (5, 0.01, 0.6, 2.0)
    assert_near(FastLRN(*arguments)(x), nn.LocalResponseNorm(*arguments)(x))


def test_the_demo_stays_an_ordinary_module_that_refuses_to_train(tmp_path):
    folder = caffe2torch.convert(*DEMO, tmp_path / "fast", optimize=True)
    model, expected = (
        import_file(folder / "model.py").load(),
        caffe2torch.load(*DEMO)(X),
    )
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for form in (model, compiled, pickle.loads(pickle.dumps(model))):
        assert_near(form(X), expected)
    assert_near(copy.deepcopy(model).double()(X.double()).float(), expected)
    with pytest.raises(RuntimeError, match="without --optimize"):
        model.train()
    with pytest.raises(caffe2torch.ConversionError, match="inference only"):
        caffe2torch.load(*DEMO, phase="train", optimize=True)


def test_optimized_files_pass_ruff_and_strict_mypy(nets):
    text = (
        pyramid()
        + layer("LRN", "lrn", "head")
        + conv("conv", "lrn", 6)
        + layer("Mish", "mish", "conv")
    )
    folder = nets.convert(text + layer("Eltwise", "sum", "lrn", "conv"), optimize=True)
    assert_ruff_clean(folder)
    run_python("-m", "mypy", "--strict", "model.py", cwd=folder)
