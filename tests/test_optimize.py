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
from caffe2torch.runtime.fast import FastConv2d, FastLRN
from support import DEMO, FIXTURES, assert_ruff_clean, import_file, run_python
from support.nets import conv, declare, layer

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
    assert (
        optimized(nets, text + conv("next", "s", 3, fields=shared))
        == ["FastConv2d"] * 2
    )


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
    tile=st.integers(3, 5),
    dilation=st.integers(1, 4),
    padded=st.floats(0, 1),
    size=st.tuples(st.integers(9, 70), st.integers(9, 70)),
    channels=st.sampled_from([3, 520]),
    bias=st.booleans(),
)
def test_winograd_equals_the_direct_convolution(
    tile, dilation, padded, size, channels, bias
):
    torch.manual_seed(0)
    shape = {"padding": round(padded * dilation), "dilation": dilation, "bias": bias}
    direct, fast = (
        nn.Conv2d(channels, 5, 3, **shape),
        FastConv2d(channels, 5, 3, **shape, tile=tile),
    )
    fast.load_state_dict(direct.state_dict())
    x = torch.randn(2, channels, *size)
    with torch.no_grad():
        assert fast.prepared
        assert_near(fast(x), direct(x))


def test_winograd_is_chosen_only_for_wide_3x3_filters(nets):
    text = declare("data", 1, 3, 40, 40) + conv("thin", "data", 128, 3)
    model = nets.load(
        text + conv("wide", "thin", 128, 3) + conv("point", "wide", 128), optimize=True
    )
    assert (model.thin.tile, model.wide.tile, model.point.tile) == (0, 5, 0)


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
    text = pyramid() + layer("LRN", "lrn", "head") + conv("conv", "lrn", 6)
    folder = nets.convert(text + layer("Eltwise", "sum", "lrn", "conv"), optimize=True)
    assert_ruff_clean(folder)
    run_python("-m", "mypy", "--strict", "model.py", cwd=folder)
