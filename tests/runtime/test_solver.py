"""Caffe's solver: recorded runs, the emitted file, and solver files as people write."""

import copy
import itertools
import math

import numpy as np
import pytest
import torch

import caffe2torch
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.formats.caffemodel import read_caffemodel, unpadded
from caffe2torch.formats.files import open_file
from caffe2torch.model.to_caffe import write_caffemodel
from caffe2torch.options import Options
from caffe2torch.runtime.optimizers import CaffeLR, CaffeSGD
from support import FIXTURES, assert_ruff_clean, import_file, run_cli, run_python
from support.cases import case_folders
from support.nets import declare, layer

CASES = FIXTURES / "solvers"
FC = 'inner_product_param { num_output: 3 weight_filler { type: "xavier" } }'
NET = (
    declare("data", 2, 4)
    + declare("label", 2)
    + layer("InnerProduct", "fc", "data", fields=FC)
    + layer("SoftmaxWithLoss", "loss", "fc", "label")
)
BATCH = {"data": torch.arange(8.0).reshape(2, 4) / 8, "label": torch.tensor([0, 2])}
BASICS = 'base_lr: 0.1 lr_policy: "fixed"\n'


def recorded(case):
    arrays = np.load(case / "expected.npz")
    inputs = (key for key in arrays if key.startswith("input/"))
    batch = {key.removeprefix("input/"): torch.tensor(arrays[key]) for key in inputs}
    return itertools.repeat(batch), arrays["loss"]


def blobs(path):
    return {
        one.name: one.blobs for one in read_caffemodel(open_file(path)) if one.blobs
    }


def solver_file(tmp_path, text):
    (tmp_path / "net.prototxt").write_text(NET)
    (tmp_path / "solver.prototxt").write_text(text)
    return tmp_path / "solver.prototxt"


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        cases = case_folders(metafunc.config, "start.caffemodel")
        metafunc.parametrize("case", cases, ids=lambda path: path.name)


def test_losses_and_final_weights_are_caffes(case, device, tmp_path):
    start = case / "start.caffemodel"
    solver = caffe2torch.load_solver(case / "solver.prototxt", start)
    solver.model.to(device)
    solver.criterion.to(device)
    batches, losses = recorded(case)
    found = [solver.step(batches) for _ in losses]
    np.testing.assert_allclose(found, losses, 0, 1e-5 * losses.max())

    conversion = prepare(case / "net.prototxt", start, Options(phase="train"))
    state = {key: x.cpu().numpy() for key, x in solver.model.state_dict().items()}
    write_caffemodel(conversion, state, tmp_path / "final.caffemodel")
    final, expected = (blobs(path / "final.caffemodel") for path in (tmp_path, case))
    assert final.keys() == expected.keys()
    for name in expected:
        for ours, caffes in zip(final[name], expected[name], strict=True):
            assert unpadded(ours.shape) == unpadded(caffes.shape)
            margin = 1e-4 * np.abs(caffes).max()
            np.testing.assert_allclose(ours.flat, caffes.flat, 0, margin, err_msg=name)


def test_the_emitted_files_train_alone_in_ones_own_loop(tmp_path):
    case = CASES / "sgd_multipliers"
    files = (case / "net.prototxt", case / "start.caffemodel")
    done = run_cli(
        "convert", *files, "--solver", case / "solver.prototxt", "-o", tmp_path
    )
    assert done.exit_code == 0, done.output
    assert_ruff_clean(tmp_path)
    assert "import caffe2torch" not in (tmp_path / "solver.py").read_text()
    model = import_file(tmp_path / "model.py").load()
    criterion = import_file(tmp_path / "losses.py").Criterion()
    emitted = import_file(tmp_path / "solver.py")
    optimizer = emitted.make_optimizer(model)
    scheduler = emitted.make_scheduler(optimizer)
    assert isinstance(optimizer, torch.optim.Optimizer)
    assert isinstance(scheduler, torch.optim.lr_scheduler.LRScheduler)
    batches, losses = recorded(case)
    for batch, expected in zip(batches, losses, strict=False):
        optimizer.zero_grad()
        total = criterion(model(batch["data"]), batch["label"])["total"]
        total.backward()
        optimizer.step()
        scheduler.step()
        assert total.item() == pytest.approx(expected, rel=1e-4)


def test_converting_a_solver_does_not_import_torch(tmp_path):
    solver = solver_file(tmp_path, BASICS)
    script = (
        "import sys, caffe2torch; caffe2torch.convert('net.prototxt', None, 'out', "
        f"phase='train', init_missing=True, solver={solver.name!r}); "
        "print('torch' in sys.modules)"
    )
    assert run_python("-c", script, cwd=tmp_path) == "False\n"


def test_state_dicts_resume_a_run():
    case = CASES / "adam_step"
    files = (case / "solver.prototxt", case / "start.caffemodel")
    first, second = (caffe2torch.load_solver(*files) for _ in range(2))
    batches, _ = recorded(case)
    for _ in range(5):
        first.step(batches)
    second.model.load_state_dict(first.model.state_dict())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert [first.step(batches) for _ in range(5)] == [
        second.step(batches) for _ in range(5)
    ]
    assert second.iteration == 10


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"lr_policy": "exp", "gamma": 0.5}, 0.125),
        ({"lr_policy": "inv", "gamma": 1, "power": 0.5}, 0.5),
        ({"lr_policy": "poly", "power": 2, "max_iter": 6}, 0.25),
        ({"lr_policy": "poly", "power": 0.9, "max_iter": 2}, 0),
        ({"lr_policy": "sigmoid", "gamma": 2, "stepsize": 4}, 1 / (1 + math.e**2)),
        ({"lr_policy": "sigmoid", "gamma": 1, "stepsize": 5000}, 0),
    ],
)
def test_the_rate_at_the_third_iteration(policy, expected):
    optimizer = CaffeSGD([torch.zeros(1, requires_grad=True)], lr=2)
    scheduler = CaffeLR(optimizer, **policy)
    for _ in range(3):
        optimizer.step()
        scheduler.step()
    assert scheduler.get_last_lr() == [pytest.approx(2 * expected)]


@pytest.mark.parametrize(
    "net",
    ['net: "net.prototxt"', 'train_net: "net.prototxt"']
    + [f"{field} {{ {NET} }}" for field in ("net_param", "train_net_param")],
)
def test_every_way_to_name_the_net(tmp_path, net):
    solver = caffe2torch.load_solver(solver_file(tmp_path, BASICS + net))
    assert solver.step([BATCH]) > solver.step([BATCH])


def test_train_state_selects_layers(tmp_path):
    rule = 'include { stage: "more" min_level: 2 }'
    net = NET + layer("SoftmaxWithLoss", "again", "fc", "label", fields=rule)
    text = f'{BASICS} net_param {{ {net} }} train_state {{ stage: "more" level: 2 }}'
    solver = caffe2torch.load_solver(solver_file(tmp_path, text))
    solver.step([BATCH])
    assert list(solver.terms) == ["loss", "again", "total"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("momentun: 0.9", "line 3: a solver has no field 'momentun'. Did you mean"),
        ('type: "adam"', "line 3: type is one of .* Did you mean 'Adam'"),
        ('type: "AdaGrad" momentum: 0.9', "AdaGrad takes no momentum"),
        ('type: "Adam" momentum: 1', "momentum must be from 0 to below 1"),
        ('type: "SGD" solver_type: SGD', "not both"),
        ('regularization_type: "L3"', "one of L1, L2"),
        ("iter_size: 0", "iter_size must be 1 or more"),
        ("weight_decay: nan", "finite"),
        ('train_net: "net.prototxt"', "exactly one of"),
        ('train_state { stag: "a" }', "Did you mean 'stage'"),
        (NET, "is a net, not a solver"),
    ],
)
def test_faulty_solvers_are_refused(tmp_path, text, message):
    path = solver_file(tmp_path, f'net: "net.prototxt"\n{BASICS}{text}')
    with pytest.raises(caffe2torch.ConversionError, match=message):
        caffe2torch.load_solver(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('net: "net.prototxt" base_lr: 1', "lr_policy is one of"),
        ('net: "net.prototxt" lr_policy: "step"', "needs a stepsize"),
        (f'net: "gone.prototxt" {BASICS}', "names the net gone.prototxt"),
        (f"net_param {{ {declare('data', 1)} }} {BASICS}", "has no loss layer"),
    ],
)
def test_incomplete_solvers_are_refused(tmp_path, text, message):
    with pytest.raises(caffe2torch.ConversionError, match=message):
        caffe2torch.load_solver(solver_file(tmp_path, text))


def test_a_step_says_what_its_batches_lack(tmp_path):
    text = f'net: "net.prototxt" iter_size: 2 {BASICS}'
    solver = caffe2torch.load_solver(solver_file(tmp_path, text))
    with pytest.raises(ValueError, match="a step draws 2"):
        solver.step([BATCH])
    with pytest.raises(ValueError, match="must hold .*'label'"):
        solver.step([{"data": BATCH["data"]}])
