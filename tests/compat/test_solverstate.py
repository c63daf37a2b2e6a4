"""Caffe trained `fixtures/pycaffe/resumed` for six iterations. We do the last three."""

import shutil

import numpy as np
import pytest

from caffe2torch import ConversionError
from caffe2torch.compat import caffe
from caffe2torch.formats.caffemodel import read_caffemodel
from caffe2torch.formats.files import open_file
from support import FIXTURES
from support.jobs import train

RECORDED = FIXTURES / "pycaffe/resumed"
STATE = "run_iter_3.solverstate"


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    shutil.copytree(RECORDED, tmp_path / "job", ignore=shutil.ignore_patterns("*_6.*"))
    monkeypatch.chdir(tmp_path / "job")
    return tmp_path / "job"


def assert_ends_as_caffe(path):
    ours, theirs = (
        {x.name: x.blobs for x in read_caffemodel(open_file(one)) if x.blobs}
        for one in (path, RECORDED / "run_iter_6.caffemodel")
    )
    assert ours.keys() == theirs.keys()
    for name, blobs in theirs.items():
        for found, expected in zip(ours[name], blobs, strict=True):
            margin = 1e-4 * np.abs(expected).max()
            np.testing.assert_allclose(found.ravel(), expected.ravel(), 0, margin)


def test_a_scripts_solver_goes_on_from_caffes_state():
    caffe.get_solver("solver.prototxt").solve(STATE)
    assert_ends_as_caffe("run_iter_6.caffemodel")


def test_train_goes_on_from_caffes_state():
    train("solver.prototxt", "--snapshot", STATE, "-o", "out")
    assert_ends_as_caffe("out/iter_6/weights.caffemodel")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda job: (job / "run_iter_3.caffemodel").unlink(), "beside it"),
        (
            lambda job: (job / STATE).write_bytes((job / STATE).read_bytes()[:99]),
            "trunc",
        ),
        (lambda job: shutil.copy("run_iter_3.caffemodel", STATE), "is a caffemodel"),
    ],
)
def test_an_unusable_state_is_refused(job, fault, cause):
    fault(job)
    assert cause in train("solver.prototxt", "--snapshot", STATE, status=1)
    with pytest.raises(ConversionError, match=cause):
        caffe.get_solver("solver.prototxt").restore(STATE)


def test_a_state_of_another_rule_is_refused():
    with pytest.raises(ConversionError, match="blobs of history"):
        caffe.SGDSolver("solver.prototxt").restore(STATE)
