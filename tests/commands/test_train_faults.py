"""Training that cannot work stops and says why, and none of the user's work is lost."""

import shutil
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import caffe2torch
from caffe2torch import ConversionError
from caffe2torch.commands.train.reports import TrainingProgress
from support import DEMO, FIXTURES, import_file, run_cli
from support.jobs import (
    FILLER,
    RATES,
    feed_of,
    read_log,
    scorer,
    seg_data,
    train,
    weights,
    write_job,
    write_pairs,
)
from support.nets import conv, declare, layer

PAIRS = ("--images", "images", "--masks", "masks", "--mean", 128, "--scale", 0.02)
TRUNK = seg_data() + conv("trunk", "data", 8, 3, extra=FILLER)
FROZEN = "param { lr_mult: 0 } param { lr_mult: 0 }"


@pytest.fixture(autouse=True)
def _in_a_folder_with_pairs(tmp_path, monkeypatch):
    write_pairs(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "gate",
    [
        conv("gate", "trunk", 2, fields=FROZEN),
        conv("gate", "trunk", 2, extra=FILLER, fields="propagate_down: false"),
        layer("Power", "gate", "trunk", fields="power_param { scale: 0 shift: 1 }"),
        layer("Threshold", "gate", "trunk"),
        layer("Power", "low", "trunk", fields="power_param { shift: -1000 }")
        + layer("ReLU", "gate", "low"),
    ],
)
def test_the_layer_that_blocks_the_gradient_is_named(tmp_path, gate):
    solver = write_job(tmp_path, TRUNK + gate + scorer("gate"))
    printed = train(solver, "-o", "run", status=1)
    assert "those of 'trunk'" in printed and "lost in 'gate'." in printed
    assert not list(tmp_path.glob("run/iter_*"))


@pytest.mark.parametrize("steps", [1, 8])
def test_a_head_that_starts_at_zero_blocks_nothing(tmp_path, steps):
    net = TRUNK + scorer("trunk").replace(FILLER, "")
    train(write_job(tmp_path, net), "--max-iter", steps)


def test_frozen_upsampling_lets_a_side_loss_move(tmp_path):
    fields = "convolution_param { num_output: 1 kernel_size: 4 stride: 2 pad: 1 }"
    net = TRUNK + conv("side", "trunk", 1, extra="stride: 2")
    net += layer("Deconvolution", "up", "side", fields=fields + FROZEN)
    net += layer("Crop", "crop", "up", "data")
    net += layer("SigmoidCrossEntropyLoss", "loss", "crop", "label")
    solver = write_job(tmp_path, net, RATES.replace("0.05", "1e-3"))
    printed = train(solver, "-o", "r", "--dialect", "bvlc")
    losses = [float(row["loss"]) for row in read_log(tmp_path / "r")]
    assert "bilinear  'up'" in printed and losses[-1] < losses[0] - 1


def test_a_norm_that_would_see_one_value_is_refused(tmp_path):
    solver = write_job(tmp_path, DEMO[0].read_text())
    job = (solver, "--weights", DEMO[1], *PAIRS, "--trainable-norm", "--max-iter", 1)
    printed = train(*job, status=1)
    assert "pool1" in printed and "--batch-size 2" in printed
    train(*job, "--batch-size", 2)


def test_test_iter_0_is_no_test(tmp_path):
    net = seg_data(fields="include { phase: TRAIN }") + scorer()
    net = seg_data(fields="include { phase: TEST }", source='source: "gone"') + net
    solver = write_job(tmp_path, net, f"{RATES} test_iter: 0 test_interval: 100000")
    assert "test" not in train(solver, "-o", "run")


@pytest.mark.parametrize("name", ["rate", "net", "iteration"])
def test_a_loss_may_have_the_name_of_a_column(tmp_path, name):
    net = seg_data() + scorer().replace('"loss"', f'"{name}"')
    train(write_job(tmp_path, net), "-o", "run")
    first = read_log(tmp_path / "run")[0]
    assert (first["iteration"], first["net"], first["rate"]) == ("1", "train", "0.05")
    assert first[f"{name}_2"] == first["total"]


def test_a_published_solver_is_told_all_that_it_lacks(tmp_path):
    net = ""
    for name, top in (("images", "data"), ("masks", "label")):
        (tmp_path / f"{name}.txt").write_text(f"/home/a/sets/{name}_v2/x.png 0\n")
        fields = f'source: "/home/a/{name}.txt" new_height: 8 new_width: 8'
        fields += " is_color: false" * (name == "masks")
        net += layer(
            "ImageData", top, top=[top, name], fields=f"image_data_param {{ {fields} }}"
        )
    solver = write_job(tmp_path, net + scorer())
    solver.write_text(solver.read_text().replace('"net.', '"C:/work/v9/net.'))
    printed = train(solver, "--weights", DEMO[1], status=1)
    for lack in (
        f"--path C:/work/v9={tmp_path} --path /home/a={tmp_path}",
        "--path /home/a/sets/images_v2=NEW",
        "--path /home/a/sets/masks_v2=NEW",
        "--init-missing",
    ):
        assert lack in printed


def test_a_preset_must_agree_with_the_data_layer(tmp_path):
    net = seg_data().replace("mean_value: 128 scale: 0.02", "") + scorer()
    solver = write_job(tmp_path, net, RATES.replace("0.05", "1e-6"))
    assert "data layer's are" in train(solver, "--preset", "dss", status=1)
    train(solver, "--preset", "srm", "-o", "run")
    ran = run_cli("run", "run/iter_8", "images", "-o", "maps")
    assert ran.exit_code == 0 and "bicubic to 353x353" in ran.output


def test_the_users_files_in_a_later_snapshot_stay(tmp_path):
    solver = write_job(tmp_path, seg_data() + scorer(), f"{RATES} snapshot: 4")
    train(solver, "-o", "t")
    (tmp_path / "t/iter_8/notes.txt").write_text("mine")
    again = (solver, "-o", "t", "--snapshot", "t/iter_4")
    train(*again)
    assert (tmp_path / "t/iter_8/notes.txt").read_text() == "mine"
    for edited in ("t/iter_8/model.py", "t/log.csv", "t/progress.png"):
        with (tmp_path / edited).open("ab") as file:
            file.write(b"# mine\n")
        assert "--force" in train(*again, status=1)
        assert (tmp_path / edited).read_bytes().endswith(b"# mine\n")
        train(*again, "--force")


def test_resume_goes_on_from_the_latest_not_the_given_or_the_highest(
    tmp_path, monkeypatch
):
    solver = write_job(tmp_path, seg_data() + scorer(), f"{RATES} snapshot: 2")
    train(solver, "-o", "t")
    advance = TrainingProgress.advance

    def interrupting(self, iteration, *args):
        if iteration == 3:
            signal.raise_signal(signal.SIGINT)
        advance(self, iteration, *args)

    monkeypatch.setattr(TrainingProgress, "advance", interrupting)
    for folder in ("t", "other"):
        job = (solver, "-o", folder, "--snapshot", "t/iter_2")
        train(*job, status=130)
        assert f"start     {folder}/iter_3" in train(*job, "--resume")


def test_a_released_snapshot_resumes_under_other_keys(tmp_path):
    shutil.copytree(FIXTURES / "demo", tmp_path / "demo")
    released = shutil.copytree(FIXTURES / "released", tmp_path / "released") / "0.1.0"
    job = (released / "solver.prototxt", "--batch-size", 2, "--resume")
    renamed = shutil.copytree(released / "training", tmp_path / "renamed")
    keys = sorted(weights(renamed / "iter_2"))
    others = dict(zip(keys, [*keys[1:], "new.weight"], strict=True))
    for path in renamed.glob("iter_2/*.safetensors"):
        entries = {key.partition("/"): x.clone() for key, x in load_file(path).items()}
        save_file({others[k] + cut + h: x for (k, cut, h), x in entries.items()}, path)
    train(*job, "-o", released / "training")
    train(*job, "-o", renamed)
    expected = weights(released / "training/iter_4")
    torch.testing.assert_close(weights(renamed / "iter_4"), expected)


def labelmaps(fields=""):
    net = layer(
        "ImageLabelmapData",
        "data",
        top=["data", "label"],
        fields=f'image_data_param {{ source: "list.txt" {fields} }}',
    )
    return (
        net + conv("x", "data", 1) + layer("SigmoidCrossEntropyLoss", "l", "x", "label")
    )


def recode_masks(tmp_path, background, foreground):
    for path in tmp_path.glob("masks/*.png"):
        mask = np.where(np.array(Image.open(path)), foreground, background)
        Image.fromarray(np.uint8(mask)).save(path)


@pytest.mark.parametrize("layered", [False, True])
@pytest.mark.parametrize(("values", "flag"), [((0, 100), None), ((1, 2), {2})])
def test_masks_are_read_as_run_reads_them(tmp_path, layered, values, flag):
    recode_masks(tmp_path, *values)
    solver = write_job(tmp_path, labelmaps())
    pairs = {"images": tmp_path / "images", "masks": tmp_path / "masks", "mean": 0}
    asked = {"dialect": "bvlc", **({} if layered else pairs)}
    if flag:
        with pytest.raises(ConversionError, match="values 1, 2.*--foreground 2"):
            feed_of(solver, **asked).batch(0)
    batch = feed_of(solver, foreground=flag, **asked).batch(0)
    assert batch["label"].equal((batch["data"][:, 2:] > 127).float())


def test_a_one_bit_mask_behind_image_seg_data_is_0_and_255(tmp_path):
    for path in tmp_path.glob("masks/*.png"):
        Image.fromarray(np.array(Image.open(path)) > 0).save(path)
    net = seg_data() + layer(
        "Threshold", "flags", "label", fields="threshold_param { threshold: 128 }"
    )
    net += scorer().replace('"label"', '"flags"')
    assert feed_of(write_job(tmp_path, net)).batch(0)["label"].unique().tolist() == [
        0,
        255,
    ]


def test_images_and_masks_may_share_a_folder(tmp_path):
    for path in tmp_path.glob("images/*.png"):
        Image.open(path).save(tmp_path / "masks" / path.with_suffix(".jpg").name)
    both = tmp_path / "masks"
    net = declare("data", 1, 3, 9, 11) + declare("label", 1, 1, 9, 11) + scorer()
    (pairs,) = feed_of(
        write_job(tmp_path, net), images=both, masks=both, mean=0
    ).datasets
    assert [(a.suffix, b.suffix) for a, b in pairs.pairs] == [(".jpg", ".png")] * 5


@pytest.mark.parametrize(("foreground", "flags"), [(0, ()), (0, PAIRS), (255, ())])
def test_masks_that_are_all_background_or_ignored_stop_it(tmp_path, foreground, flags):
    recode_masks(tmp_path, 0, foreground)
    solver = write_job(tmp_path, seg_data() + scorer())
    assert "All 5 masks hold only background" in train(solver, *flags, status=1)


def test_a_sigmoid_loss_refuses_labels_above_1(tmp_path):
    recode_masks(tmp_path, 0, 255)
    solver = write_job(tmp_path, labelmaps("normalize: false"))
    assert "goes from 0 to 255" in train(solver, "--dialect", "bvlc", status=1)


def test_a_list_line_without_its_label_is_named(tmp_path):
    (tmp_path / "list.txt").write_text("images/0.png 1\n\nimages/1.png\n")
    fields = 'image_data_param { source: "list.txt" }'
    net = layer("ImageData", "data", top=["data", "label"], fields=fields)
    net += layer(
        "InnerProduct", "fc", "data", fields="inner_product_param {num_output: 2}"
    )
    solver = write_job(tmp_path, net + layer("SoftmaxWithLoss", "loss", "fc", "label"))
    assert "on line 3 of list.txt" in train(solver, status=1)


@pytest.mark.parametrize(("layered", "mean"), [(True, 128), (False, 50)])
def test_a_snapshot_takes_images_as_it_was_trained_to(tmp_path, layered, mean):
    deploy = declare("data", 1, 3, 9, 11) + conv("scores", "data", 2, extra=FILLER)
    deploy += layer("Softmax", "map", "scores")
    solver = write_job(tmp_path, deploy)
    caffe2torch.convert(
        "net.prototxt", None, "old", init_missing=True, mean=50, scale=0.02
    )
    write_job(tmp_path, seg_data() + scorer() if layered else deploy)
    train(solver, "--weights", "old", *PAIRS[: 0 if layered else 4], "-o", "run")
    steps = import_file(tmp_path / "run/iter_8/preprocess.py").preprocess
    assert (steps.mean, steps.scale) == ((mean,), pytest.approx(0.02))


def test_a_regression_is_tested_by_its_loss_alone(tmp_path):
    net = seg_data() + conv("x", "data", 1) + layer("EuclideanLoss", "l", "x", "label")
    tests = ("--test-images", "images", "--test-masks", "masks")
    printed = train(write_job(tmp_path, net, RATES.replace("0.05", "1e-4")), *tests)
    assert "only the losses" in printed and "with total" in printed
