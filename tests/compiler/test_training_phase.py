"""A converted model in its owner's own training loop."""

import copy

import pytest
import torch
from torch.nn import functional as F

import caffe2torch
from support import assert_ruff_clean, import_file, run_cli
from support.nets import conv, declare, layer

DATA = declare("data", 2, 3, 4, 4)
X = torch.randn(2, 3, 4, 4, generator=torch.Generator().manual_seed(0))
FROZEN = "param { lr_mult: 0 } "


def frozen_in(model):
    return {name for name, p in model.named_parameters() if not p.requires_grad}


def test_lr_mult_0_turns_requires_grad_off_at_phase_train(nets):
    text = DATA + conv("a", "data", 3, fields=FROZEN * 2)
    text += conv("b", "a", 3, fields=FROZEN) + conv("c", "b", 2)
    folder = nets.convert(text, phase="train")
    assert_ruff_clean(folder)
    model = import_file(folder / "model.py").load()
    assert frozen_in(model) == {"a.weight", "a.bias", "b.weight"}
    assert not frozen_in(nets.load(text))


def test_many_frozen_layers_take_one_pattern(nets):
    text, bottom = DATA, "data"
    for at in range(8):
        text += conv(f"c{at}", bottom, 3) + layer("BatchNorm", f"n{at}", f"c{at}")
        text += layer(
            "Scale",
            f"s{at}",
            f"n{at}",
            fields=FROZEN * 2 + "scale_param {bias_term: true}",
        )
        text += layer("ReLU", bottom := f"r{at}", f"s{at}")
    folder = nets.convert(text + conv("scores", bottom, 2), phase="train")
    assert len(frozen_in(import_file(folder / "model.py").load())) == 16
    assert 'freeze(self, "*.norm.*")' in (folder / "model.py").read_text()


def test_shared_statistics_stay_one_in_another_dtype(nets):
    names = 'param { name: "m" } param { name: "v" } param { name: "n" }'
    text = DATA + layer("BatchNorm", "a", "data", fields=names)
    text += conv("c", "a", 3) + layer("BatchNorm", "b", "c", fields=names)
    model = nets.load(text, phase="train", outputs=["b"], flat=True, dialect="bvlc")
    model = copy.deepcopy(model).double()
    model(X.double())
    assert model.a.running_mean is model.b.running_mean
    assert model.a.running_mean.dtype == torch.float64


@pytest.mark.parametrize(
    ("rule", "follows"), [("", 1), ("include { phase: TRAIN }", 0)]
)
def test_eval_is_the_test_phase_for_use_global_stats_false(nets, rule, follows):
    fields = f"batch_norm_param {{ use_global_stats: false }} {rule}"
    text = DATA + layer("BatchNorm", "n", "data", fields=fields)
    model = nets.load(text, phase="train", outputs=["n"]).eval()
    assert (model(X).mean((0, 2, 3)).abs().max() < 1e-5) == follows


def test_a_norm_of_one_value_names_its_layer_and_the_limit(nets):
    pool = "pooling_param { pool: AVE global_pooling: true }"
    text = DATA + layer("Pooling", "p", "data", fields=pool)
    model = nets.load(text + layer("BatchNorm", "pool/bn", "p")).train()
    assert model(X).shape == (2, 3, 1, 1)
    with pytest.raises(ValueError, match="'pool/bn'.*batch of 2 or more"):
        model(X[:1])


def test_the_criterion_takes_the_models_outputs_whatever_their_names(nets):
    text = DATA + declare("label", 2, 1, 4, 4) + conv("idle", "data", 1)
    for name in ("up-1", "up_1", "self", "x"):
        text += conv(name, "data", 1)
        text += layer("SigmoidCrossEntropyLoss", f"{name} loss", name, "label")
    folder = nets.convert(text, phase="train")
    criterion = import_file(folder / "losses.py").Criterion()
    blobs = import_file(folder / "model.py").load()(X) | {"label": X[:, :1].sigmoid()}
    in_order = criterion(*(blobs[name] for name in criterion.input_names))
    torch.testing.assert_close(criterion(**blobs), in_order)


def test_nvcaffes_norm_resumes_as_an_unbroken_run(nets):
    text = DATA + layer("BatchNorm", "n", "data")
    text += conv("scores", "n", 2) + layer("Softmax", "p", "scores")
    files = nets.files(text, dialect="nvcaffe")
    path = nets.prototxt(f'net: "{files[0].name}" base_lr: 0.1 lr_policy: "fixed"')
    whole, resumed = (
        caffe2torch.load_solver(path, files[1], dialect="nvcaffe") for _ in range(2)
    )
    batches = [{"data": X + at, "label": X[:, :1] > 0} for at in range(4)]
    for batch in batches[:3]:
        whole.step([batch])
    resumed.model.load_state_dict(whole.model.state_dict())
    resumed.load_state_dict(copy.deepcopy(whole.state_dict()))
    for solver in (whole, resumed):
        solver.step(batches[3:])
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())


@pytest.mark.parametrize(
    ("fields", "channels"),
    [("new_length: 1 modality: RGB", 9), ("new_length: 5 modality: FLOW", 30)],
)
def test_tsn_stacks_its_frames_as_channels(nets, fields, channels):
    fields = (
        f"video_data_param {{ batch_size: 2 num_segments: 3 {fields} }} "
        "transform_param { crop_size: 8 mean_value: 128 }"
    )
    text = layer("VideoData", "data", top=["data", "label"], fields=fields)
    assert nets.load(text + conv("c", "data", 2)).c.in_channels == channels


@pytest.mark.parametrize("groups", [1, 3])
def test_frozen_upsampling_without_a_filler_starts_bilinear(nets, groups):
    fields = "convolution_param { num_output: 3 kernel_size: 4 stride: 2 pad: 1 "
    fields += f"group: {groups} }}"
    frozen, free = (
        nets.prototxt(DATA + layer("Deconvolution", "up", "data", fields=fields + more))
        for more in (FROZEN, "")
    )
    found = caffe2torch.load(frozen, init_missing=True)(X)
    expected = F.interpolate(X, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(found[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1])
    assert not caffe2torch.load(free, init_missing=True)(X).any()
    printed = run_cli(
        "convert", frozen, "--init-missing", "-o", nets.folder / "o"
    ).output
    assert "bilinear  'up'" in printed and "untrained" not in printed
