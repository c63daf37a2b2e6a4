"""What each batch norm does under `train()`."""

import copy

import pytest
import torch

from support.nets import declare, layer

DATA = declare("data", 2, 3, 4, 5)
X = torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0))
SCALE = layer(
    "Scale", "scale", "norm", top="norm", fields="scale_param { bias_term: 1 }"
)


@pytest.mark.parametrize("phase", ["test", "train"])
@pytest.mark.parametrize(
    ("type", "fields", "learning"),
    [
        ("BN", "bn_param { frozen: true }", 0),
        ("BatchNorm", "batch_norm_param { use_global_stats: true }", 2),
    ],
)
def test_frozen_statistics_stay_frozen(nets, phase, type, fields, learning):
    text = DATA + layer(type, "norm", "data", fields=fields) + SCALE * bool(learning)
    model = nets.load(text, phase=phase)
    state, expected = copy.deepcopy(model.state_dict()), model.eval()(X)
    assert torch.equal(model.train()(X), expected)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert sum(p.requires_grad for p in model.parameters()) == learning


def test_pspnets_running_variance_is_biased(nets):
    norm = nets.load(DATA + layer("BN", "norm", "data"), phase="train").norm
    expected = 0.9 * norm.running_var + 0.1 * X.var((0, 2, 3), correction=0)
    norm(X)
    torch.testing.assert_close(norm.running_var, expected)


def test_stock_running_statistics_are_sums_over_a_count(nets):
    norm = nets.load(DATA + layer("BatchNorm", "norm", "data"), phase="train").norm
    count = 0.999 * norm.num_batches_tracked
    expected = (count * norm.running_var + X.var((0, 2, 3))) / (count + 1)
    norm(X)
    torch.testing.assert_close(norm.running_var, expected)
