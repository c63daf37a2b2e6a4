"""`caffe2torch python`, in a process of its own."""

import subprocess
import sys

import pytest

from support import DEMO

SHOW = "import sys; print(__name__, sys.argv, sys.path[0], 'torch' in sys.modules)"


def run(*args, cwd, ours=True, typed=""):
    launcher = ["-m", "caffe2torch", "python"] if ours else []
    command = [sys.executable, *launcher, *map(str, args)]
    done = subprocess.run(
        command, cwd=cwd, input=typed, capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    "start", [["inner/show.py"], ["-m", "inner.show"], ["-c", SHOW], ["inner/fails.py"]]
)
def test_it_behaves_as_python_does(start, tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/show.py").write_text(f"{SHOW}\nprint(__file__); sys.exit(3)")
    (tmp_path / "inner/fails.py").write_text("def f():\n    1 / 0\nf()")
    args = [*start, "--dialect", "x", "-m", "--help", "--"]
    assert run(*args, cwd=tmp_path) == run(*args, cwd=tmp_path, ours=False)


@pytest.mark.parametrize("code", ["print 'a'", "xrange(3)", "import cPickle"])
def test_python_2_is_named_with_the_remedy(code, tmp_path):
    (tmp_path / "old.py").write_text(code)
    (tmp_path / "main.py").write_text("import old")
    status, _, text = run("main.py", cwd=tmp_path)
    assert status == 1 and "old.py is written for Python 2" in text and "fissix" in text


def test_caffe_and_opencv_are_served_whatever_the_path_says(tmp_path):
    pytest.importorskip("cv2")
    (tmp_path / "python/caffe").mkdir(parents=True)
    (tmp_path / "python/caffe/__init__.py").write_text("raise SystemExit('not ours')")
    (tmp_path / "demo.py").write_text(
        """
import sys
sys.path.insert(0, "python")
import caffe, caffe.draw, cv2, numpy
from caffe import layers as L
from caffe.proto.caffe_pb2 import NetParameter
from caffe.coord_map import crop
from caffe._caffe import Net
caffe.set_mode_gpu()
net = cv2.dnn.readNetFromCaffe(*sys.argv[1:])
old = caffe.Net(*sys.argv[1:], caffe.TEST)
x = old.blobs["data"].data + 1
net.setInput(x)
print(numpy.allclose(net.forward(), old.forward(data=x)[old.outputs[0]], 0, 1e-4))
caffe.Net("demo.py", caffe.TEST)
"""
    )
    status, printed, text = run("--dialect", "pspnet", "demo.py", *DEMO, cwd=tmp_path)
    assert (status, printed) == (1, "True\n"), text
    assert "ConversionError: demo.py" in text and text.count('  File "') == 1


def test_an_unbuffered_log_outlasts_a_crash(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    code = "import os; print('last words'); os._exit(9)"
    assert run("-u", "-c", code, cwd=tmp_path) == (9, "last words\n", "")


def test_a_script_may_come_on_standard_input(tmp_path):
    code = "import caffe, sys; print(caffe.TEST, sys.argv)"
    assert run("-", "a", cwd=tmp_path, typed=code) == (0, "1 ['-', 'a']\n", "")
