"""Modules in half precision, and under another default device."""

import sys

import pytest
import torch

from support.nets import conv, declare, layer

MAP = declare("x", 2, 6, 5, 5)
SQUARING = {
    "LRN": "lrn_param { alpha: 1e-4 }",
    "LRN within": "lrn_param { norm_region: WITHIN_CHANNEL local_size: 3 }",
    "MVN": "",
    "Normalize": "norm_param { across_spatial: true }",
    "Normalize normface": 'normalize_param { normalize_type: "L2" }',
    "Pooling": "pooling_param { pool: STOCHASTIC kernel_size: 2 }",
}


def assert_alike(model, x, dtype):
    expected = model(x.to(dtype).float())
    found = model.to(dtype)(x.to(dtype))
    assert found.dtype == dtype
    margin = 3 * torch.finfo(dtype).eps * expected.abs().max().item()
    torch.testing.assert_close(found.float(), expected, rtol=0, atol=margin)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", SQUARING)
def test_squares_do_not_overflow(nets, name, optimize, dtype):
    text = MAP + layer(name.split()[0], "y", "x", fields=SQUARING[name])
    x = 900 * torch.rand(2, 6, 5, 5, generator=torch.Generator().manual_seed(0))
    assert_alike(nets.load(text, optimize=optimize), x, dtype)


def test_pooling_of_clips_in_half_precision(nets):
    fields = "pooling3d_param { pool: AVE kernel_size: 2 kernel_depth: 2 }"
    text = declare("x", 1, 2, 4, 4, 4) + layer("Pooling3D", "y", "x", fields=fields)
    assert_alike(nets.load(text), torch.arange(128.0).view(1, 2, 4, 4, 4), torch.half)


def test_an_optimized_model_ignores_the_default_device(nets):
    text = declare("x", 1, 256, 48, 48) + conv("y", "x", 256, 3)
    model, x = nets.load(text, optimize=True), torch.rand(1, 256, 48, 48)
    assert model.y.tile
    expected = model(x)
    with torch.device("meta"):
        model.y.unpack()
        sys.modules[type(model).__module__].winograd_sums.cache_clear()
        assert torch.equal(model(x), expected)
