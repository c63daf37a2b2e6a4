"""Nets far wider than any published one convert, load and compute the same."""

import pytest
import torch

from caffe2torch.compiler.emit import printer
from support.nets import declare, layer

DATA = declare("data", 1, 2, 3, 3)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [("", 3000), ("operation: PROD", 1), ("coeff: [0.5, 1.5] " * 1500, 3000)],
    ids=["sum", "product", "weighted"],
)
def test_an_eltwise_of_thousands_of_bottoms_loads(nets, fields, expected):
    join = layer(
        "Eltwise", "all", *["data"] * 3000, fields=f"eltwise_param{{{fields}}}"
    )
    result = nets.load(DATA + join)(torch.ones(1, 2, 3, 3))
    assert result.unique().tolist() == [expected]


def test_the_printing_of_a_concat_grows_with_its_branches(nets, monkeypatch):
    printed, inline = [], printer.inline
    monkeypatch.setattr(printer, "inline", lambda x: printed.append(x) or inline(x))

    def steps(branches):
        printed.clear()
        names = [f"b{at}" for at in range(branches)]
        text = "".join(layer("TanH", name, "data") for name in names)
        nets.convert(DATA + text + layer("Concat", "all", *names))
        return len(printed)

    assert steps(200) < 2.1 * steps(100)
