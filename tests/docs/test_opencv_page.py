"""The code in docs/opencv.md does what the page says."""

import re
import runpy

import numpy as np
import pytest
import torch

from support import ROOT
from support.detectors import block
from support.nets import conv, declare, layer, write_caffemodel

BLOB, BOXES = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/opencv.md").read_text("utf-8"), re.DOTALL
)
IMAGE = np.random.RandomState(0).randint(256, size=(23, 31, 3), dtype=np.uint8)


def run(code, folder):
    (folder / "page.py").write_text(code, "utf-8")
    return runpy.run_path(str(folder / "page.py"), {"image": IMAGE})


def linear_resize(x, axis, count):
    """OpenCV's INTER_LINEAR: centres of pixels line up, and nothing is smoothed."""
    points = (np.arange(count) + 0.5) * x.shape[axis] / count - 0.5
    pixels = np.arange(x.shape[axis])
    return np.apply_along_axis(lambda line: np.interp(points, pixels, line), axis, x)


@pytest.mark.parametrize("size", [None, (9, 14), (50, 40)])
@pytest.mark.parametrize("swap", [False, True])
def test_the_recipe_is_blob_from_image(size, swap, tmp_path):
    page = run(BLOB, tmp_path)
    width, height = size or (31, 23)
    resized = linear_resize(linear_resize(IMAGE, 0, height), 1, width)
    expected = ((resized[..., ::-1] if swap else resized) - (104, 177, 123)) * 0.5
    found = page["blob_from_image"](IMAGE, 0.5, size, (104, 177, 123), swap)
    assert found.dtype == torch.float32
    np.testing.assert_allclose(found, expected.transpose(2, 0, 1)[None], 0, 1e-3)


def test_the_example_gives_boxes_in_pixels(nets, monkeypatch):
    """A detector with one prior, half as wide as the image, that it never moves."""
    pool = block("pooling_param", pool="AVE", global_pooling=True)
    prior = block("prior_box_param", min_size=150)
    detect = block("detection_output_param", num_classes=2)
    prototxt = nets.prototxt(
        declare("data", 1, 3, 300, 300)
        + layer("Pooling", "pool", "data", fields=pool)
        + conv("loc", "pool", 4)
        + conv("conf", "pool", 2)
        + layer("PriorBox", "priors", "pool", "data", fields=prior)
        + layer("DetectionOutput", "out", "loc", "conf", "priors", fields=detect)
    )
    prototxt.rename(nets.folder / "deploy.prototxt")
    weights = {
        "loc": [np.zeros((4, 3, 1, 1)), np.zeros(4)],
        "conf": [np.zeros((2, 3, 1, 1)), [0.1, 0.9]],
    }
    write_caffemodel(nets.folder / "weights.caffemodel", weights.items())
    monkeypatch.chdir(nets.folder)
    page = run(BLOB + BOXES, nets.folder)
    assert page["boxes"].tolist() == [[7.75, 5.75, 23.25, 17.25]]
