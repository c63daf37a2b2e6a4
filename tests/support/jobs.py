"""Small training jobs, written into a folder."""

import csv

import numpy as np
from PIL import Image
from safetensors.torch import load_file

from caffe2torch.commands.train.feed import Feed
from caffe2torch.commands.train.from_solver import plan_job
from caffe2torch.commands.train.paths import Paths
from caffe2torch.commands.train.settings import Settings
from caffe2torch.options import Options
from support import run_cli
from support.nets import conv, layer

FILLER = 'weight_filler { type: "xavier" }'
RATES = 'base_lr: 0.05 momentum: 0.9 lr_policy: "poly" power: 0.9 max_iter: 8\n'


def write_pairs(folder, count=5, size=(9, 11), foreground=1):
    """Images whose red channel is bright where the mask is set, and their list."""
    random = np.random.RandomState(0)
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for at in range(count):
        image = random.randint(256, size=(*size, 3), dtype=np.uint8)
        mask = np.uint8(image[..., 0] > 127) * np.uint8(foreground)
        Image.fromarray(image).save(folder / f"images/{at}.png")
        Image.fromarray(mask).save(folder / f"masks/{at}.png")
    lines = [f"images/{at}.png masks/{at}.png\n" for at in range(count)]
    (folder / "list.txt").write_text("".join(lines))


def seg_data(batch=2, transform="", fields="", source='source: "list.txt"'):
    text = (
        f"transform_param {{ mean_value: 128 scale: 0.02 {transform} }} {fields} "
        f"image_data_param {{ {source} batch_size: {batch} shuffle: true "
        "label_type: PIXEL }"
    )
    return layer("ImageSegData", "data", top=["data", "label"], fields=text)


def scorer(bottom="data"):
    ignore = "loss_param { ignore_label: 255 }"
    return conv("scores", bottom, 2, extra=FILLER) + layer(
        "SoftmaxWithLoss", "loss", "scores", "label", fields=ignore
    )


def write_job(folder, net, solver=RATES):
    (folder / "net.prototxt").write_text(net)
    (folder / "solver.prototxt").write_text(f'net: "net.prototxt"\n{solver}')
    return folder / "solver.prototxt"


def feed_of(solver, dialect=None, paths=None, **settings):
    asked = Settings(paths=Paths(paths or {}), **settings)
    job = plan_job(solver, Options(phase="train", dialect=dialect), asked)
    return Feed(job.datasets, job.start.seed)


def read_log(folder):
    with (folder / "log.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def train(*args, status=0):
    done = run_cli("train", *args)
    assert done.exit_code == status, done.output
    return done.output


def weights(snapshot):
    return load_file(f"{snapshot}/weights.safetensors")
