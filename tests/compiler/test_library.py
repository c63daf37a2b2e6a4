import importlib
import inspect

import pytest
from torch import nn

from caffe2torch.compiler.ir import library
from caffe2torch.compiler.structure.names import MODULE_ATTRIBUTES
from caffe2torch.runtime import files_by_name
from support import ROOT, import_file


@pytest.mark.parametrize("name", library.STOCK_SIGNATURES)
def test_stock_signatures_are_torchs(name):
    actual = inspect.signature(getattr(nn, name.removeprefix("nn."))).parameters
    listed = library.BUILT_IN.signature(name)
    assert [argument for argument in actual if argument in listed] == list(listed)
    for argument, default in listed.items():
        empty = default is library.REQUIRED
        assert actual[argument].default == (
            inspect.Parameter.empty if empty else default
        )


def test_runtime_names_are_unique_and_indexed():
    for path in (ROOT / "caffe2torch/runtime").rglob("[!_]*.py"):
        module = importlib.import_module(
            ".".join(path.relative_to(ROOT).with_suffix("").parts)
        )
        for name, value in vars(module).items():
            if getattr(value, "__module__", None) == module.__name__:
                assert files_by_name()[name] == path


def test_every_module_attribute_is_reserved():
    public = {name for name in dir(nn.Sequential()) if not name.startswith("_")}
    assert public <= MODULE_ATTRIBUTES


def test_the_layer_table_is_current():
    script = import_file(ROOT / "docs/layer_table.py")
    assert script.PAGE.read_text("utf-8") == script.page(), "Run docs/layer_table.py."
