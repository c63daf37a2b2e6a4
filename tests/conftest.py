from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.devices import DeviceCheck, using
from support.nets import Nets

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--cases",
        type=Path,
        action="append",
        help="a folder of recorded cases, in place of fixtures/; repeatable",
    )
    parser.addoption(
        "--device",
        help="run only the tests that take a device, on this one, and time them; "
        "'mock' stands in for a GPU",
    )


def pytest_configure(config):
    for folder in config.getoption("--cases") or ():
        if not any(folder.rglob("case.json")):
            raise pytest.UsageError(f"There are no recorded cases in {folder}.")
    if name := config.getoption("--device"):
        config.pluginmanager.register(DeviceCheck(name))


@pytest.fixture
def device(request):
    with using(request.config.getoption("--device") or "cpu") as found:
        yield found


@pytest.fixture
def nets(tmp_path):
    return Nets(tmp_path)
