"""`caffe2torch train`: whole jobs, their snapshots, and how they stop."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import caffe2torch
from caffe2torch.commands.train.reports import TrainingProgress
from support import DEMO, FIXTURES, import_file
from support.jobs import (
    FILLER,
    RATES,
    read_log,
    scorer,
    seg_data,
    train,
    weights,
    write_job,
    write_pairs,
)
from support.nets import conv, layer

# Everything that a snapshot must carry: order, crops, statistics, dropout, history.
NOISY = (
    seg_data(transform="crop_size: 7 mirror: true")
    + conv("hidden", "data", 4, extra=FILLER)
    + layer("BatchNorm", "norm", "hidden")
    + layer("Dropout", "drop", "norm")
    + scorer("drop")
)
ADAM = 'type: "Adam" iter_size: 2 weight_decay: 0.01\n'


@pytest.fixture(autouse=True)
def _in_a_folder_with_pairs(tmp_path, monkeypatch):
    write_pairs(tmp_path)
    monkeypatch.chdir(tmp_path)


def test_the_demo_learns_and_its_snapshot_serves_inference(tmp_path):
    printed = train(FIXTURES / "demo/solver.prototxt", "--max-iter", 15)
    assert "15/15  loss " in printed and "loss_aux" in printed and "left" in printed
    assert "\x1b" not in printed
    totals = [float(row["total"]) for row in read_log(tmp_path / "mini_pspnet")]
    assert len(totals) == 15 and totals[-1] < 0.7 * totals[0]

    snapshot = tmp_path / "mini_pspnet/iter_15"
    net = FIXTURES / "demo/train.prototxt"
    folder = caffe2torch.convert(net, DEMO[1], tmp_path / "out", phase="train")
    trained = import_file(folder / "model.py").load(snapshot / "weights.safetensors")
    own = import_file(snapshot / "model.py").load()
    deployed = caffe2torch.load(DEMO[0], snapshot / "weights.caffemodel")
    x = torch.tensor(np.load(FIXTURES / "demo/expected.npz")["input/data"])
    for model in (trained, own):
        torch.testing.assert_close(
            model.eval()(x)["conv6_interp"].softmax(1), deployed(x)
        )


def test_a_deploy_net_is_fine_tuned_on_folders(tmp_path):
    solver = write_job(tmp_path, DEMO[0].read_text(), RATES.replace("0.05", "0.001"))
    images, masks = FIXTURES / "demo/images", FIXTURES / "demo/masks"
    args = [solver, "--weights", DEMO[1], "--images", images, "--masks", masks]
    assert "--mean B,G,R" in train(*args, status=1)
    args += ["--mean", "103.939,116.779,123.68", "--max-iter", 2, "-o", "run"]
    args += ["--test-images", images, "--test-masks", masks]
    train(*args, "--aux-from", "conv3_3", "--loss", "iou", "--loss", "edge=2")
    before, first, _, after = read_log(tmp_path / "run")
    assert (before["net"], after["net"], before["aux_loss"]) == ("test", "test", "")
    assert float(before["loss"]) < 0.1  # so the images were prepared rightly
    parts = {"loss": 1, "aux_loss": 0.4, "iou_loss": 1, "edge_loss": 2}
    total = sum(weight * float(first[name]) for name, weight in parts.items())
    assert float(first["total"]) == pytest.approx(total)


def test_test_nets_share_the_weights_and_report_their_metrics(tmp_path):
    net = (
        seg_data(fields="include { phase: TRAIN }")
        + seg_data(batch=5, fields="include { phase: TEST }")
        + scorer()
        + layer(
            "Accuracy", "=right", "scores", "label", fields="include { phase: TEST }"
        )
    )
    solver = write_job(tmp_path, net, f"{RATES} test_iter: 2 test_interval: 4")
    assert "test at 8: loss" in train(solver, "-o", "run")
    tests = [row for row in read_log(tmp_path / "run") if row["net"] == "test"]
    assert [row["iteration"] for row in tests] == ["0", "4", "8"]
    assert float(tests[0]["'=right"]) < float(tests[-1]["'=right"]) <= 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_resumes_exactly(tmp_path, monkeypatch, number):
    solver = write_job(tmp_path, NOISY, RATES + ADAM)
    train(solver, "-o", "whole")
    advance = TrainingProgress.advance

    def interrupting(self, iteration, *args):
        if iteration == 3:
            signal.raise_signal(number)
        advance(self, iteration, *args)

    monkeypatch.setattr(TrainingProgress, "advance", interrupting)
    assert "Wrote parts/iter_3" in train(solver, "-o", "parts", status=130)
    assert "--resume" in train(solver, "-o", "parts", status=1)
    train(solver, "-o", "parts", "--resume", "--workers", 1)
    torch.testing.assert_close(
        weights("parts/iter_8"), weights("whole/iter_8"), rtol=0, atol=0
    )
    assert read_log(tmp_path / "parts") == read_log(tmp_path / "whole")


def test_a_killed_run_ends_where_an_unbroken_one_does(tmp_path):
    rates = RATES.replace("max_iter: 8", "max_iter: 60 snapshot: 7 display: 1")
    solver = write_job(tmp_path, NOISY, rates)
    command = [sys.executable, "-m", "caffe2torch", "train", solver, "-o", "parts"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("10/60"))
        process.kill()
    train(solver, "-o", "parts", "--resume")
    train(solver, "-o", "whole")
    torch.testing.assert_close(weights("parts/iter_60"), weights("whole/iter_60"))
    assert len(read_log(tmp_path / "parts")) == 60


def test_ctrl_c_takes_a_snapshot_though_the_pipe_has_closed(tmp_path):
    rates = RATES.replace("max_iter: 8", "max_iter: 1000000 display: 1")
    command = [sys.executable, "-m", "caffe2torch", "train", "-o", "run"]
    command.append(write_job(tmp_path, NOISY, rates))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("2/"))
        process.stdout.close()
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert weights(*(tmp_path / "run").glob("iter_*"))


def test_two_processes_equal_one_with_the_doubled_batch(tmp_path):
    for at in range(3):  # so that the processes count different numbers of labels
        mask = np.array(Image.open(f"masks/{at}.png"))
        mask[: 3 * at + 1] = 255
        Image.fromarray(mask).save(f"masks/{at}.png")
    frozen = "batch_norm_param { use_global_stats: true eps: 1 }"
    net = (
        seg_data(transform="crop_size: 7 mirror: true")
        + conv("idle", "data", 1, extra=FILLER)
        + conv("hidden", "data", 4, extra=FILLER)
        + layer("BatchNorm", "norm", "hidden", fields=frozen)
        + scorer("norm")
    )
    solver = write_job(tmp_path, net, f"{RATES} iter_size: 2 weight_decay: 0.01")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command += ["-m", "caffe2torch", "train", solver, "-o", "two", "--device", "cpu"]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback}
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("Done") == 1
    train(solver, "-o", "one", "--batch-size", 4, "--device", "cpu")
    torch.testing.assert_close(weights("two/iter_8"), weights("one/iter_8"))


def test_divergence_stops_the_run_and_keeps_the_good_snapshots(tmp_path):
    rates = 'base_lr: 1 lr_policy: "exp" gamma: 1e9 weight_decay: 1 max_iter: 8'
    solver = write_job(tmp_path, seg_data() + scorer(), f"{rates} snapshot: 1")
    printed = train(solver, "-o", "run", status=1)
    kept = sorted((tmp_path / "run").glob("iter_*"))
    assert "diverged" in printed and f"good snapshot is run/{kept[-1].name}" in printed
    assert all(t.isfinite().all() for path in kept for t in weights(path).values())
    assert not list((tmp_path / "run").glob(".caffe2torch-*"))


def test_a_broken_image_is_named_and_the_work_is_saved(tmp_path):
    (tmp_path / "images/4.png").write_text("no image")
    net = seg_data(batch=1).replace("shuffle: true", "") + scorer()
    printed = train(write_job(tmp_path, net), "-o", "run", status=1)
    assert "4.png" in printed and "good snapshot is run/iter_4" in printed


def test_snapshots_that_do_not_fit_are_refused(tmp_path):
    solver = write_job(tmp_path, seg_data() + scorer())
    train(solver, "-o", "run")
    again = [solver, "-o", "run", "--resume"]
    assert "Repeat that run's options" in train(*again, "--loss", "iou", status=1)
    (tmp_path / "run/iter_8/solver.safetensors").write_text("cut short")
    assert "not a snapshot of this net" in train(*again, status=1)
    (tmp_path / "run/iter_8/state.json").write_text(json.dumps({"format": 2}))
    assert "its format is 2" in train(*again, status=1)


def test_output_stays_here_and_spares_a_foreign_log(tmp_path):
    text = f'{RATES} snapshot_prefix: "../elsewhere/theirs_"'
    solver = write_job(tmp_path, seg_data() + scorer(), text)
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/log.csv").write_text("my,notes\n")
    assert "replace 'log.csv'" in train(solver, status=1)
    assert (tmp_path / "theirs/log.csv").read_text() == "my,notes\n"


def test_the_bar_shows_terms_rate_and_time(monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with TrainingProgress(0, 10, display=0, window=2) as progress:
        for iteration, loss in enumerate([9.0, 2.0, 1.0], 1):
            progress.advance(iteration, 0.25, {"[b]loss": loss})
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("3/10", "[b]loss 1.5", "rate 0.25", "left"))
