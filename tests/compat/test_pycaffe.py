"""Our pycaffe against values from a live Caffe."""

from pathlib import Path

import numpy as np
import pytest

from caffe2torch.compat import caffe
from support import FIXTURES, import_file

scenarios = import_file(Path(__file__).with_name("scenarios.py"))


@pytest.mark.parametrize("scenario", scenarios.SCENARIOS)
def test_a_script_sees_what_it_saw_in_caffe(scenario, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorded = np.load(FIXTURES / "pycaffe/expected.npz")
    found = scenarios.seen(scenario, caffe)
    assert list(found) == [k for k in recorded if k.split()[0] == scenario.__name__]
    for key, values in found.items():
        expected = recorded[key]
        assert values.shape == expected.shape, key
        if expected.dtype.kind == "f":
            margin = 1e-4 * np.abs(expected).max()
            np.testing.assert_allclose(values, expected, 0, margin, err_msg=key)
        else:
            assert values.tolist() == expected.tolist(), key
