"""Every built-in layer type has traits, a reference and a recorded case."""

import re
from functools import cache

import pytest

from caffe2torch.compiler.lowering.registry import built_in
from caffe2torch.dialects.topics import STOCK
from caffe2torch.formats.files import open_file
from caffe2torch.net.net import read_net
from caffe2torch.options import Options
from support import FIXTURES, ROOT
from support.cases import Case

KINDS = sorted(built_in().converters)
NO_CASE = {
    "LayerOutput": "no Caffe layer, but the step of --output @LAYER",
    "add_weight.addWeight": "a Python layer, with the formula of SpatialProduct",
    "spatial_dropout.SpatialDropoutLayer": "a Python layer, only scaled at test",
    "lib.rpn.proposal_layer.ProposalLayer": "another path of a class that has a case",
    "proposal_layer.ProposalLayer": "another path of a class that has a case",
}


@cache
def recorded():
    cases = (Case(path.parent) for path in (FIXTURES / "cases").glob("*/case.json"))
    return {
        layer.kind
        for case in cases
        for layer in read_net(
            open_file(case.folder / "net.prototxt"),
            Options(phase=case.info["phase"]),
            built_in().traits,
        ).layers
    }


@pytest.mark.parametrize("kind", KINDS)
def test_a_type_has_traits_a_reference_and_a_case(kind):
    assert built_in().traits[kind] and STOCK in built_in().formulas[kind]
    assert (kind in recorded()) != (kind in NO_CASE)


def test_each_fork_is_mirrored():
    def names(folder):
        return {path.stem for path in (ROOT / "caffe2torch" / folder).glob("*.py")}

    assert names("runtime/forks") | names("reference/forks") <= names("forks")


def test_the_core_never_tests_a_types_name():
    kinds = "|".join(map(re.escape, built_in().traits))
    test = re.compile(
        rf'\.(type|kind) (==|!=|in|not in) \(?"({kinds})"|\.(type|kind)\.\w+swith'
    )
    # The formats spell out old types, and the dump script talks to a real Caffe.
    others = {"forks", "formats", "layers", "embedded_net.py", "dump_blobs.py"}
    for path in (ROOT / "caffe2torch").rglob("*.py"):
        if others.isdisjoint(path.relative_to(ROOT).parts):
            assert not test.search(path.read_text("utf-8")), path
