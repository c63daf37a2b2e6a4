"""`pytest --device NAME`: the tests that take a `device`, and a table of them."""

from collections import Counter, defaultdict
from contextlib import contextmanager, nullcontext

import pytest
import torch

from caffe2torch.commands.devices import computing_on
from caffe2torch.compat import caffe
from caffe2torch.errors import ConversionError
from support.mock_gpu import mock_gpu


@contextmanager
def using(name):
    """The device, in true float32. Old scripts are on it too, if it is a GPU."""
    is_mock = name == "mock"
    with (
        mock_gpu() if is_mock else nullcontext(),
        computing_on("cuda" if is_mock else name) as device,
    ):
        if device.type == "cuda":
            caffe.set_mode_gpu()
            caffe.set_device(device.index or 0)
        try:
            yield device
        finally:
            caffe.set_mode_cpu()


class DeviceCheck:
    def __init__(self, name):
        try:
            with using(name) as device:
                if device.type not in ("cpu", "cuda"):
                    raise pytest.UsageError("--device is cuda, cuda:N, cpu or mock.")
        except ConversionError as error:
            raise pytest.UsageError(str(error)) from None
        self.name = torch.cuda.get_device_name(name) if "cuda" in name else name
        self.rows = defaultdict(Counter)

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if "device" in item.fixturenames]

    def pytest_runtest_logreport(self, report):
        test = report.nodeid.partition("[")[0].partition("::test_")[2]
        row = self.rows[test.replace("_", " ")]
        row["seconds"] += report.duration
        row[report.outcome] += report.when == "call" or not report.passed

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.section(f"{self.name}, torch {torch.__version__}")
        line = "{:50}{passed:>7}{failed:>7}{skipped:>8}{seconds:>8}".format
        columns = "passed", "failed", "skipped", "seconds"
        terminalreporter.line(line("check", **{name: name for name in columns}))
        for test, row in self.rows.items():
            cells = {name: round(row[name], 1) for name in columns}
            terminalreporter.line(line(test, **cells))
