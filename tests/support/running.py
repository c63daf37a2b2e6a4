"""Images and small nets for `run`."""

import numpy as np
from PIL import Image

from support import run_cli
from support.nets import conv, declare, layer

SOFTMAX = layer("Softmax", "prob", "score")


def dense_net(classes=2, size=(12, 16), end=SOFTMAX):
    return declare("data", 1, 3, *size) + conv("score", "data", classes, 3) + end


def noise(height, width, seed=0):
    return np.random.RandomState(seed).randint(256, size=(height, width, 3), dtype="u1")


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def pixels_of(path):
    with Image.open(path) as image:
        return np.array(image)


def bgr(pixels):
    return pixels[..., ::-1].transpose(2, 0, 1).astype(np.float32)


def ran(*args):
    result = run_cli("run", *args)
    assert result.exit_code == 0, result.output
    return result


def refused(*args):
    result = run_cli("run", *args)
    assert result.exit_code, result.output
    return " ".join(result.output.split())


def scores_in(text):
    rows = (
        line.strip().rpartition(" ") for line in text.splitlines() if line[:2] == "  "
    )
    return {name.strip(): float(value) for name, _, value in rows}
