"""`caffe2torch train FOLDER`, and snapshots as converted folders."""

import json
import shutil
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import caffe2torch
from caffe2torch.commands.train.feed import Feed
from caffe2torch.commands.train.from_folder import plan_tuning
from caffe2torch.commands.train.reports import TrainingProgress
from caffe2torch.commands.train.settings import Recipe, Settings
from caffe2torch.options import Options
from support import DEMO, FIXTURES, import_file, run_cli
from support.jobs import FILLER, read_log, train, weights, write_pairs
from support.nets import conv, declare, layer

PAIRS = ("--images", "images", "--masks", "masks")
TESTED = (*PAIRS, "--test-images", "images", "--test-masks", "masks")
DATA = declare("data", 1, 3, 9, 11)
HEAD = conv("scores", "hidden", 1, extra=FILLER) + layer("Sigmoid", "map", "scores")
NET = DATA + conv("hidden", "data", 4, extra=FILLER) + HEAD
PIXELS = {"mean": 128, "scale": 0.02}


@pytest.fixture(autouse=True)
def _in_a_folder_with_pairs(tmp_path, monkeypatch):
    write_pairs(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def convert(nets, tmp_path):
    def convert(text=NET, **options):
        files = nets.files(text)
        return caffe2torch.convert(*files, tmp_path / "net", **{**PIXELS, **options})

    return convert


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_it_learns_and_its_best_snapshot_scores_as_it_said(convert, tmp_path):
    printed = train(convert(), *TESTED, "--max-iter", 60)
    for default in ("AdamW, learning rate", "poly", "mirror, crop, colour", "IoU"):
        assert default in printed
    tests = [row for row in read_log(tmp_path / "net_tuned") if row["net"] == "test"]
    assert [row["iteration"] for row in tests] == ["0", "25", "50", "60"]
    assert float(tests[0]["IoU"]) < 0.6 and float(tests[-1]["IoU"]) > 0.85
    best = max(tests, key=lambda row: float(row["S"]))
    assert f"net_tuned/best, from iteration {best['iteration']}," in printed
    assert run_cli("run", "net_tuned/best", "images", "-o", "maps").exit_code == 0
    table = run_cli("evaluate", "maps", "--masks", "masks", "--csv").stdout
    assert float(table.split()[-1].split(",")[-1]) == pytest.approx(float(best["IoU"]))
    assert Image.open("net_tuned/progress.png").width > 1000


@pytest.mark.parametrize("source", ["folder", "solver"])
def test_every_command_takes_a_snapshot(tmp_path, source):
    images, masks = FIXTURES / "demo/images", FIXTURES / "demo/masks"
    data = ("--images", images, "--masks", masks, "--batch-size", 2)
    start = [FIXTURES / "demo/solver.prototxt", "--weights", DEMO[1]]
    if source == "folder":
        start = [caffe2torch.convert(*DEMO, "demo", mean=(104, 117, 124)), *data]
    train(*start, "--max-iter", 1, "-o", "first")
    ran = run_cli("run", "first/iter_1", images, "--masks", masks, "-o", "maps")
    assert float(ran.stdout.split()[-1]) > 0.8 and "aux" not in ran.output
    assert run_cli("verify", "first/iter_1").exit_code == 0
    assert run_cli("export", "first/iter_1", "a.caffemodel").exit_code == 0
    printed = train("first/iter_1", *data, "--max-iter", 1)
    assert ("side outputs" in printed) == (source == "solver")


def test_edits_are_trained_and_kept(convert, tmp_path):
    folder = convert()
    edit(folder / "model.py", "self.hidden(data)", "self.hidden(data) * self.gain")
    gain = "self.gain = nn.Parameter(torch.ones(()))\n        self.hidden ="
    edit(folder / "model.py", "self.hidden =", gain)
    edit(folder / "model.py", "from torch import", "import torch\nfrom torch import")
    loaded = {**weights(folder), "gain": torch.ones(())}
    save_file(loaded, folder / "weights.safetensors")
    edit(folder / "preprocess.py", "scale=0.02", "scale=0.03")
    assert "times 0.03" in train(folder, *PAIRS, "--max-iter", 3)
    snapshot = tmp_path / "net_tuned/iter_3"
    assert import_file(snapshot / "model.py").load().gain != 1
    assert "scale=0.03" in (snapshot / "preprocess.py").read_text()


def test_a_load_that_would_lose_a_snapshots_weights_is_refused(convert):
    folder = convert()
    fresh = "model.scores = nn.Conv2d(4, 1, 1)\n    return model"
    edit(folder / "model.py", "return model", fresh)
    assert "would not load a snapshot whole" in train(folder, *PAIRS, status=1)


@pytest.mark.parametrize("flags", [(), ("--optimizer", "sgd", "--size", "original")])
def test_an_interrupted_run_resumes_exactly(convert, monkeypatch, flags):
    job = (convert(), *TESTED, "--max-iter", 8, "--test-interval", 2, *flags)
    train(*job, "-o", "whole")
    advance = TrainingProgress.advance

    def interrupting(self, iteration, *args):
        if iteration == 3:
            signal.raise_signal(signal.SIGINT)
        advance(self, iteration, *args)

    monkeypatch.setattr(TrainingProgress, "advance", interrupting)
    train(*job, "-o", "parts", status=130)
    train(*job, "-o", "parts", "--resume")
    for name in ("iter_8", "best"):
        found, expected = weights(f"parts/{name}"), weights(f"whole/{name}")
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_best_snapshot_alone_is_not_written_over(convert):
    job = (convert(), *TESTED, "--max-iter", 12)
    train(*job)
    shutil.rmtree("net_tuned/iter_12")
    assert "--resume" in train(*job, status=1)
    assert "start     net_tuned/best" in train(*job, "--resume")


@pytest.mark.parametrize("trainable", [False, True])
def test_norms_keep_their_statistics_and_frozen_layers_their_weights(
    convert, trainable
):
    text = DATA + conv("first", "data", 4, fields="param { lr_mult: 0 }")
    text += layer("BatchNorm", "hidden", "first") + HEAD
    before = weights(convert(text, trainable_norm=trainable, flat=True))
    train("net", *PAIRS, "--max-iter", 3)
    after = weights("net_tuned/iter_3")
    moved = {key for key in before if not before[key].equal(after[key])}
    assert "first.bias" in moved and "first.weight" not in moved
    assert ("hidden.running_mean" in moved) == trainable


def test_resized_probabilities_of_many_classes_are_learned(convert, tmp_path):
    for at in range(5):
        image = np.array(Image.open(f"images/{at}.png"))
        Image.fromarray(np.uint8(image.argmax(2) + 1)).save(f"masks/{at}.png")
    text = DATA + conv("scores", "data", 3) + layer("Softmax", "p", "scores")
    text += layer("Interp", "map", "p", fields="interp_param { zoom_factor: 1 }")
    job = (convert(text), *TESTED, "--max-iter", 60)
    assert "the label 3" in train(*job, status=1)
    train(*job, "--first-class", 1)
    assert float(read_log(tmp_path / "net_tuned")[-1]["mIoU"]) > 0.7


@pytest.mark.parametrize("fit", ["stretch", "within", "pad", "letterbox", "windows"])
def test_masks_stay_on_their_images(convert, tmp_path, fit):
    write_pairs(data := tmp_path / "large", count=1)
    image = np.zeros((60, 90, 3), np.uint8)
    image[10:40, 15:50] = 255
    Image.fromarray(image).save(data / "images/0.png")
    Image.fromarray(image[..., 0]).save(data / "masks/0.png")
    folder = convert(size=(48, 48))
    edit(folder / "preprocess.py", "size=(48, 48)", f"size=(48, 48), fit={fit!r}")
    settings = Settings(images=data / "images", masks=data / "masks")
    job = plan_tuning(folder, Recipe(), Options(phase="train"), settings)
    for batch in map(Feed(job.datasets, 0).batch, range(4)):
        counted, bright = batch["mask"] >= 0, batch["image"][:, :1] > 0
        assert (bright == batch["mask"])[counted].float().mean() > 0.98
        assert counted.all() == (fit not in ("pad", "letterbox"))


def test_flags_for_the_images_go_into_the_snapshot(convert, tmp_path):
    train(convert(), *PAIRS, "--max-iter", 1, "--mean", 100, "--loss", "edge=0")
    snapshot = tmp_path / "net_tuned/iter_1"
    assert import_file(snapshot / "preprocess.py").preprocess.mean == (100,)
    assert json.loads((snapshot / "manifest.json").read_text())["preprocessing"][
        "mean"
    ] == [100]
    assert "edge_loss" not in read_log(snapshot.parent)[0]


@pytest.mark.parametrize(
    ("text", "options", "flags", "message"),
    [
        (NET, {"optimize": True}, PAIRS, "--optimize"),
        (NET, {"mean": None, "scale": None}, PAIRS, "--mean"),
        (NET, {}, (), "--images and --masks"),
        (NET, {}, (*PAIRS, "--aux-from", "hidden"), "give it to `convert`"),
        (NET, {}, (*PAIRS, "--augment", "miror"), "Did you mean 'mirror'"),
        (DATA + conv("scores", "data", 1), {}, PAIRS, "--as map"),
    ],
)
def test_what_cannot_work_is_refused(convert, tmp_path, text, options, flags, message):
    assert message in train(convert(text, **options), *flags, status=1)
    assert not (tmp_path / "net_tuned").exists()


def test_a_released_folder_is_fine_tuned(tmp_path):
    images, masks = FIXTURES / "demo/images", FIXTURES / "demo/masks"
    folder = shutil.copytree(FIXTURES / "released/0.1.0/demo", tmp_path / "demo")
    train(folder, "--images", images, "--masks", masks, "--max-iter", 1)
    ran = run_cli("run", "demo_tuned/iter_1", images, "--masks", masks, "-o", "maps")
    assert float(ran.stdout.split()[-1]) > 0.9


def test_two_classes_take_black_and_white_masks_as_run_does(convert, tmp_path):
    write_pairs(tmp_path / "white", foreground=255)
    text = DATA + conv("scores", "data", 2) + layer("Softmax", "prob", "scores")
    folder = convert(text, taken_as="classes")
    for masks, out in ("masks", "ones"), ("white/masks", "whites"):
        train(folder, "--images", "images", "--masks", masks, "--epochs", 1, "-o", out)
    assert read_log(tmp_path / "ones") == read_log(tmp_path / "whites")


def test_a_negative_weight_of_a_loss_is_refused(convert):
    assert "0 or more" in train(convert(), *PAIRS, "--loss", "iou=-1", status=1)
