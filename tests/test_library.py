import importlib
import inspect

import pytest
from torch import nn

from caffe2torch import library
from caffe2torch.structure.names import MODULE_ATTRIBUTES
from support import ROOT, import_file


@pytest.mark.parametrize("name", library.STOCK_SIGNATURES)
def test_stock_signatures_are_torchs(name):
    actual = inspect.signature(getattr(nn, name.removeprefix("nn."))).parameters
    listed = library.signature(name)
    assert [argument for argument in actual if argument in listed] == list(listed)
    for argument, default in listed.items():
        empty = default is library.REQUIRED
        assert actual[argument].default == (
            inspect.Parameter.empty if empty else default
        )


def test_runtime_names_are_unique_and_indexed():
    for path in library.RUNTIME.glob("[!_]*.py"):
        module = importlib.import_module(f"caffe2torch.runtime.{path.stem}")
        for name, value in vars(module).items():
            if getattr(value, "__module__", None) == module.__name__:
                assert library.runtime_files()[name] == path


def test_every_module_attribute_is_reserved():
    public = {name for name in dir(nn.Sequential()) if not name.startswith("_")}
    assert public <= MODULE_ATTRIBUTES


def test_the_layer_table_is_current():
    script = import_file(ROOT / "docs/layer_table.py")
    assert script.PAGE.read_text("utf-8") == script.page(), "Run docs/layer_table.py."
