"""What several test files share."""

import importlib.util
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from caffe2torch.cli import main

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
DEMO = (FIXTURES / "demo/deploy.prototxt", FIXTURES / "demo/weights.caffemodel")


def run_cli(*args):
    """Run the command line in this process. A traceback fails the test."""
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


def run_python(*args, cwd=None):
    """Run a fresh interpreter, which must succeed, and return what it prints."""
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def import_file(path):
    spec = importlib.util.spec_from_file_location(f"emitted_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def assert_ruff_clean(*paths):
    run_python("-m", "ruff", "check", "--isolated", "--no-cache", *paths)
    run_python("-m", "ruff", "format", "--isolated", "--no-cache", "--diff", *paths)
