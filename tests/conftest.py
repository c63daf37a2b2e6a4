from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support import FIXTURES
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
        default=FIXTURES / "cases",
        help="the folder of recorded cases for test_cases.py",
    )


@pytest.fixture
def nets(tmp_path):
    return Nets(tmp_path)
