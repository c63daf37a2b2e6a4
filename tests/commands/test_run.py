"""`caffe2torch run`."""

import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import caffe2torch
from caffe2torch.commands.run.engine import Engine
from caffe2torch.compiler.preprocessing.signature import Signature
from support import DEMO, FIXTURES, import_file
from support.matlab import imresize, triangle
from support.nets import conv, declare, layer
from support.running import (
    SOFTMAX,
    bgr,
    dense_net,
    noise,
    pixels_of,
    ran,
    refused,
    save,
    scores_in,
)

IMAGES, MASKS = FIXTURES / "demo/images", FIXTURES / "demo/masks"
VGG_MEAN = (103.939, 116.779, 123.68)
UNIT = {"mean": 128, "scale": 1 / 64}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return caffe2torch.convert(*DEMO, tmp_path_factory.mktemp("demo"), mean=VGG_MEAN)


@pytest.fixture
def image(tmp_path):
    return save(tmp_path / "in/a.png", noise(12, 16))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def forward(folder, x):
    with torch.no_grad():
        return import_file(folder / "model.py").load()(torch.tensor(x)[None])


def resized(planes, height, width):
    return np.stack([imresize(plane, (height, width), triangle) for plane in planes])


def test_the_demos_maps_have_caffes_iou(demo, out):
    result = ran(demo, IMAGES, "-o", out, "--masks", MASKS, "--overlay")
    assert scores_in(result.output)["mean IoU"] == 0.925
    assert "\x1b" not in result.output
    pairs = [
        (pixels_of(out / m.name) > 127, pixels_of(m) > 0)
        for m in sorted(MASKS.iterdir())
    ]
    each = [round((a & b).sum() / (a | b).sum(), 3) for a, b in pairs]
    assert each == [0.919, 0.951, 0.935, 0.933, 0.899, 0.910]
    caffe = np.load(FIXTURES / "demo/expected.npz")["blob/prob"][0, 1]
    np.testing.assert_allclose(pixels_of(out / "0.png"), caffe * 255, atol=0.51)
    assert pixels_of(out / "0.overlay.jpg").shape == (97, 97, 3)


@pytest.mark.parametrize("options", [{"optimize": True}, {"outputs": ["conv6_interp"]}])
def test_optimized_models_and_logits_give_the_same_maps(tmp_path, out, options):
    folder = caffe2torch.convert(*DEMO, tmp_path / "m", mean=VGG_MEAN, **options)
    result = ran(folder, IMAGES, "-o", out, "--masks", MASKS)
    assert scores_in(result.output)["mean IoU"] == 0.925


def test_a_net_of_fixed_size_keeps_it_under_a_preset(demo, tmp_path, out):
    wide = save(tmp_path / "wide.jpg", noise(40, 150))
    assert "bicubic to 97x97" in ran(demo, wide, "-o", out, "--preset", "srm").output
    assert pixels_of(out / "wide.png").shape == (40, 150)
    assert "fixes its input size" in refused(demo, wide, "-o", out, "--size", "200")


def test_a_free_net_can_take_each_image_at_its_own_size(nets, tmp_path, out):
    folder, sizes = nets.convert(dense_net(), **UNIT), [(9, 30), (9, 30), (21, 5)]
    paths = [
        save(tmp_path / f"{n}.png", noise(*size, n)) for n, size in enumerate(sizes)
    ]
    ran(folder, *paths, "-o", out, "--size", "original")
    for path in paths:
        expected = forward(folder, (bgr(pixels_of(path)) - 128) / 64)[0, 1]
        np.testing.assert_allclose(
            pixels_of(out / path.name), expected * 255, atol=0.51
        )


def test_run_asks_and_takes_the_answer(nets, image, out):
    folder = nets.convert(dense_net())
    assert "--preset" in refused(folder, image, "-o", out) and not out.exists()
    assert "not known" in refused(folder, image, "-o", out, "--size", "8")
    ran(folder, image, "-o", out, "--mean", "128", "--scale", "1/64", "--raw")
    expected, arrays = (
        forward(folder, (bgr(noise(12, 16)) - 128) / 64),
        np.load(out / "a.npz"),
    )
    np.testing.assert_array_equal(arrays["blob/prob"], expected)
    np.testing.assert_array_equal(arrays["result"], expected[0, 1])


def test_run_uses_the_folders_own_preprocess(nets, image, out):
    folder = nets.convert(dense_net(), **UNIT)
    path = folder / "preprocess.py"
    path.write_text(path.read_text().replace("mean=(128.0,)", "mean=(100.0,)"))
    assert "minus (100)" in ran(folder, image, "-o", out, "--raw").output
    expected = forward(folder, (bgr(noise(12, 16)) - 100) / 64)
    np.testing.assert_array_equal(np.load(out / "a.npz")["blob/prob"], expected)
    path.write_text("preprocess = 1")
    assert "Repair preprocess.py" in refused(folder, image, "-o", out)


def test_a_mean_image_outlasts_other_flags(nets, tmp_path, image, out):
    np.save(tmp_path / "mean.npy", mean := bgr(noise(12, 16, 1)))
    folder = nets.convert(dense_net(), mean_file=tmp_path / "mean.npy")
    ran(folder, image, "-o", out, "--scale", "1/64", "--raw")
    expected = forward(folder, (bgr(noise(12, 16)) - mean) / 64)
    np.testing.assert_array_equal(np.load(out / "a.npz")["blob/prob"], expected)


def pspnet_by_the_book(logits_of, pixels, side, scales):
    height, width, _ = pixels.shape
    total = 0
    for scale in scales:
        share = (512 * scale + 1) / max(height, width)
        h, w = round(height * share), round(width * share)
        x = np.zeros((3, max(h, side), max(w, side)), np.float32)
        x[:, :h, :w] = resized(bgr(pixels), h, w).round() - np.reshape(
            VGG_MEAN, (3, 1, 1)
        )
        sums, counts, stride = 0, np.zeros(x.shape[1:]), -(-2 * side // 3)
        for top in range(0, x.shape[1] - side + stride, stride):
            for left in range(0, x.shape[2] - side + stride, stride):
                top, left = min(top, x.shape[1] - side), min(left, x.shape[2] - side)
                at = np.s_[..., top : top + side, left : left + side]
                part = x[at] / 64
                e = np.exp(
                    logits_of(part) + logits_of(part[..., ::-1].copy())[..., ::-1]
                )
                sums = sums + np.zeros((len(e), *x.shape[1:]))
                sums[at] += e / e.sum(0)
                counts[at] += 1
        back = resized(np.float32(sums / counts)[:, :h, :w], height, width)
        total = total + back / back.sum(0)
    return total / len(scales)


@pytest.mark.parametrize("end", ["", SOFTMAX])
def test_pspnets_preprocessing(nets, tmp_path, out, end):
    logits = nets.convert(dense_net(11, (50, 50), end=""))
    folder = nets.convert(
        dense_net(11, (50, 50), end=end), preset="pspnet", scale=1 / 64
    )
    path = save(tmp_path / "a.png", pixels := noise(37, 61))
    ran(
        folder,
        path,
        "-o",
        out,
        "--scales",
        "0.0625,0.125,0.25",
        "--raw",
        "--batch-size",
        "5",
    )
    model = import_file(logits / "model.py").load().requires_grad_(False)
    expected = pspnet_by_the_book(
        lambda x: model(torch.tensor(x)[None])[0].numpy(),
        pixels,
        50,
        (0.0625, 0.125, 0.25),
    )
    result = np.load(out / "a.npz")["result"]
    # A resized pixel that lies at a half may be rounded the other way.
    assert (
        np.abs(result - expected).max() < 2e-3
        and np.abs(result - expected).mean() < 1e-5
    )
    with Image.open(out / "a.png") as saved:
        assert saved.mode == "P" and saved.getpalette()[3:9] == [128, 0, 0, 0, 128, 0]
        np.testing.assert_array_equal(saved, result.argmax(0))


def side_outputs(*names):
    convs = (
        conv(f"c{n}", "data", 1, 3) + layer("Sigmoid", name, f"c{n}")
        for n, name in enumerate(names)
    )
    return declare("data", 1, 3, 12, 16) + "".join(convs)


def test_a_preset_averages_the_outputs_that_it_names(nets, image, out):
    names = [f"sigmoid-{end}" for end in ("dsn2", "dsn3", "dsn4", "dsn5", "fuse")]
    folder = nets.convert(side_outputs(*names), preset="dss", scale=0.01)
    ran(folder, image, "-o", out, "--raw")
    arrays = np.load(out / "a.npz")
    mean = np.mean([arrays[f"blob/{name}"][0, 0] for name in names[1:]], axis=0)
    np.testing.assert_allclose(
        arrays["result"], (mean - mean.min()) / np.ptp(mean), atol=1e-5
    )
    ran(folder, image, "-o", out, "--preset", "rcf", "--raw")
    fused = np.load(out / "a.npz")["blob/sigmoid-fuse"][0, 0]
    np.testing.assert_allclose(pixels_of(out / "a.png"), 255 - 255 * fused, atol=0.51)
    assert "'sigmoid-score1'" in refused(folder, image, "-o", out, "--preset", "ras")


def test_of_several_outputs_the_last_is_shown_and_named(nets, image, out):
    folder = nets.convert(side_outputs("z", "a"), **UNIT)
    assert "from 'a' (probabilities); --output" in ran(folder, image, "-o", out).output
    ran(folder, image, "-o", out, "--output", "z", "--raw")
    arrays = np.load(out / "a.npz")
    np.testing.assert_array_equal(arrays["result"], arrays["blob/z"][0, 0])


def test_a_presets_inner_blob_is_returned_or_asked_for(nets, image, out):
    text = side_outputs("pre4_map-sm-R2") + layer("AbsVal", "edges", "pre4_map-sm-R2")
    assert "Convert again" in refused(
        nets.convert(text), image, "-o", out, "--preset", "afnet"
    )
    result = ran(nets.convert(text, preset="afnet"), image, "-o", out)
    assert "from 'pre4_map-sm-R2'" in result.output


@pytest.mark.parametrize(
    ("preset", "classes", "end", "expected"),
    [
        ("amulet", 2, SOFTMAX, lambda x: (x[1] - x[0]).clip(0)),
        ("rsdnet", 1, "", lambda x: x[0, :12, :16].clip(0, 255) / 255),
        ("casenet", 3, "", lambda x: 1 / (1 + np.exp(-x[:, :12, :16]))),
    ],
)
def test_what_presets_make_of_an_output(
    nets, image, out, preset, classes, end, expected
):
    size = (12, 16) if preset == "amulet" else (20, 20)
    folder = nets.convert(
        dense_net(classes, end=end), preset=preset, size=size, scale=0.05
    )
    ran(folder, image, "-o", out, "--raw")
    x = import_file(folder / "preprocess.py").preprocess(noise(12, 16))[0].numpy()
    wanted = expected(forward(folder, x)[0].numpy())
    np.testing.assert_allclose(np.load(out / "a.npz")["result"], wanted, atol=1e-5)
    assert pixels_of(out / "a.png").shape == (12, 16)


def test_salnets_map_is_blurred_and_peaks_at_white(nets, image, out):
    ran(
        nets.convert(dense_net(1, end=""), preset="salnet", size=(12, 40)),
        image,
        "-o",
        out,
        "--raw",
    )
    arrays = np.load(out / "a.npz")
    levels = np.pad((arrays["blob/score"][0, 0] * 128 + 127).clip(0, 255), 2, "reflect")
    for axis in (0, 1):
        levels = np.apply_along_axis(
            np.convolve, axis, levels, [1, 4, 6, 4, 1], "valid"
        )
    np.testing.assert_allclose(arrays["result"], levels / levels.max(), atol=1e-5)


def test_several_inputs_get_the_image_only_when_told(nets, image, out):
    join = layer("Eltwise", "sum", "data", "depth") + conv("score", "sum", 1)
    folder = nets.convert(
        declare("data", 1, 3, 8, 8) + declare("depth", 1, 3, 8, 8) + join, **UNIT
    )
    assert "--every-input" in refused(folder, image, "-o", out)
    ran(folder, image, "-o", out, "--every-input", "--as", "map")
    ran(folder, image, "-o", out, "--preset", "dgrl")
    join = join.replace("Eltwise", "Concat")
    folder = nets.convert(
        declare("data", 1, 3, 8, 8) + declare("depth", 1, 1, 8, 8) + join, **UNIT
    )
    assert "'depth', which an image cannot" in refused(folder, image, "-o", out)


ARGMAX = layer("ArgMax", "argmax", "score", fields="argmax_param { axis: 1 }")
BATCH_STATS = "batch_norm_param { use_global_stats: false }"


@pytest.mark.parametrize(
    ("end", "apart"),
    [
        (SOFTMAX, True),
        (
            layer(
                "BN", "bn", "score", top="score", fields="bn_param { bn_mode: LEARN }"
            )
            + ARGMAX,
            False,
        ),
        (layer("BatchNorm", "bn", "score", fields=BATCH_STATS), False),
        (
            layer(
                "Reshape",
                "r",
                "score",
                fields="reshape_param { shape { dim: [1, -1, 12, 16] } }",
            ),
            False,
        ),
    ],
)
def test_batching_changes_no_map(nets, tmp_path, end, apart):
    folder = nets.convert(dense_net(4, end=end), taken_as="classes", **UNIT)
    for n in range(3):
        save(tmp_path / f"in/{n}.png", noise(12, 16, n) // (n + 1))
    for size in "13":
        ran(
            folder,
            tmp_path / "in",
            "-o",
            tmp_path / size,
            "--batch-size",
            size,
            "--raw",
        )
    for n in range(3):
        alone, together = (
            np.load(tmp_path / size / f"{n}.npz")["result"] for size in "13"
        )
        np.testing.assert_allclose(alone, together, atol=1e-6)
    signature = Signature.of_manifest(
        json.loads((folder / "manifest.json").read_text())
    )
    engine = Engine(
        import_file(folder / "model.py").load(), signature, torch.device("cpu"), 2
    )
    assert len(list(engine.each(torch.zeros(3, 3, 12, 16)))) == 3
    assert engine.takes_batches == apart


def test_a_classifier_prints_its_top_five(nets, tmp_path, image):
    fc = layer(
        "InnerProduct", "fc", "data", fields="inner_product_param { num_output: 8 }"
    )
    folder = nets.convert(
        declare("data", 10, 3, 12, 16) + fc, taken_as="scores", **UNIT
    )
    (tmp_path / "names").write_text("".join(f"\x1bkind {n}\n" for n in range(8)))
    lines = ran(folder, image, "--labels", tmp_path / "names").stdout.splitlines()
    p, top = forward(folder, (bgr(noise(12, 16)) - 128) / 64)[0].softmax(0).topk(5)
    expected = [
        f"  {x:.4f}  {n} \\x1bkind {n}" for x, n in zip(p, top.tolist(), strict=True)
    ]
    assert lines[lines.index(str(image)) + 1 :][:5] == expected
    assert "--masks scores maps" in refused(folder, image, "--masks", tmp_path)


def detector(threshold):
    heads = "".join(
        conv(name, "data", channels, extra="stride: 4")
        + layer(
            "Permute", f"{name}/p", name, fields="permute_param { order: [0, 2, 3, 1] }"
        )
        + (layer("Sigmoid", "s", "conf/p", top="conf/p") if name == "conf" else "")
        + layer("Flatten", f"{name}/f", f"{name}/p")
        for name, channels in (("loc", 4), ("conf", 3))
    )
    priors = layer(
        "PriorBox", "priors", "loc", "data", fields="prior_box_param { min_size: 6 }"
    )
    settings = (
        "detection_output_param { num_classes: 3 code_type: CENTER_SIZE "
        f"confidence_threshold: {threshold} nms_param {{ nms_threshold: 0.4 }} }}"
    )
    end = layer(
        "DetectionOutput", "found", "loc/f", "conf/f", "priors", fields=settings
    )
    return declare("data", 1, 3, 12, 16) + heads + priors + end


def test_a_detectors_boxes_are_written_in_pixels(nets, tmp_path, out):
    folder = nets.convert(detector(0.3), **UNIT)
    paths = [save(tmp_path / f"{n}.png", noise(60, 96, n)) for n in range(2)]
    ran(folder, *paths, "-o", out, "--overlay", "--min-score", "0.6")
    x = import_file(folder / "preprocess.py").preprocess(noise(60, 96, 1))[0].numpy()
    rows = sorted(forward(folder, x)[0, 0].tolist(), key=lambda row: -row[2])
    expected = [
        [*r[1:3], *np.multiply(r[3:], [96, 60] * 2)] for r in rows if r[2] >= 0.6
    ]
    boxes = json.loads((out / "1.json").read_text())["boxes"]
    assert 0 < len(boxes) < len(rows)
    found = [[box["class"], box["score"], *box["box"]] for box in boxes]
    np.testing.assert_allclose(found, expected, atol=0.006)
    assert pixels_of(out / "1.overlay.jpg").shape == (60, 96, 3)
    ran(nets.convert(detector(1), **UNIT), *paths, "-o", out)
    assert json.loads((out / "1.json").read_text())["boxes"] == []


def test_other_outputs_need_raw(nets, image, out):
    rows = layer(
        "Reshape", "rows", "score", fields="reshape_param { shape { dim: [0, -1, 4] } }"
    )
    folder = nets.convert(dense_net(end=rows), **UNIT)
    assert "Pass --raw" in refused(folder, image, "-o", out)
    ran(folder, image, "-o", out, "--raw")
    assert np.load(out / "a.npz")["blob/rows"].shape == (1, 96, 4)


@pytest.mark.parametrize(("first", "end"), [(0, SOFTMAX), (1, ""), (0, ARGMAX)])
def test_segmentation_scores_pool_all_pixels(nets, tmp_path, out, first, end):
    folder = nets.convert(dense_net(4, end=end), taken_as="classes", **UNIT)
    truth = np.random.RandomState(0).choice([0, 1, 2, 3, 255], (2, 24, 30)).astype("u1")
    for n in range(2):
        save(tmp_path / f"in/{n}.jpg", noise(24, 30, n))
        save(tmp_path / f"masks/{n}.png", truth[n])
    flags = (
        "-o",
        out,
        "--masks",
        tmp_path / "masks",
        "--first-class",
        first,
        "--overlay",
    )
    found = scores_in(ran(folder, tmp_path / "in", *flags).output)
    scored = (truth != 255) & (truth >= first)
    a, b = (
        np.stack([pixels_of(out / f"{n}.png") for n in range(2)])[scored],
        truth[scored],
    )
    each = [((a == c) & (b == c)).sum() / ((a == c) | (b == c)).sum() for c in {*a, *b}]
    assert a.min() >= first
    assert found == pytest.approx(
        {"mIoU": np.mean(each), "pixel accuracy": (a == b).mean()}, abs=5e-5
    )


def test_bad_images_and_masks_are_reported_and_the_rest_go_on(demo, tmp_path, out):
    images, masks = (
        shutil.copytree(one, tmp_path / one.name) for one in (IMAGES, MASKS)
    )
    (images / "1.png").write_bytes((IMAGES / "1.png").read_bytes()[:200])
    (masks / "2.png").unlink()
    save(masks / "3.png", noise(5, 5))
    text = refused(demo, images, tmp_path / "gone.jpg", "-o", out, "--masks", masks)
    for part in (
        "1.png",
        "no mask for",
        "is 5x5",
        "gone.jpg",
        "4 with an error",
        "over 3 images",
    ):
        assert part in text
    assert sorted(path.name for path in out.glob("[!.]*")) == [
        f"{n}.png" for n in (0, 2, 3, 4, 5)
    ]


def test_a_turned_image_gives_an_upright_map(demo, tmp_path, out):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(noise(20, 50)).convert("CMYK").save(tmp_path / "a.jpg", exif=exif)
    ran(demo, tmp_path / "a.jpg", "-o", out)
    assert pixels_of(out / "a.png").shape == (50, 20)


def test_images_with_one_stem_keep_their_own_results(demo, tmp_path, out):
    names = ("x/a.jpg", "x/a.png", "y/A.png", "y/a-2.png")
    for n, name in enumerate(names):
        save(tmp_path / name, noise(10 + n, 10))
    assert "named a-3" in ran(demo, tmp_path / "x", tmp_path / "y", "-o", out).output
    heights = {path.name: len(pixels_of(path)) for path in out.glob("*.png")}
    assert heights == {"a.png": 10, "a-3.png": 11, "A-4.png": 12, "a-2.png": 13}


def test_no_input_is_overwritten(demo, tmp_path, image):
    mask = save(tmp_path / "masks/a.bmp", noise(12, 16))
    (tmp_path / "link").symlink_to(image.parent)
    before = image.read_bytes()
    assert "is an input" in refused(demo, image, "-o", tmp_path / "link")
    assert "folder of the masks" in refused(
        demo, image, "-o", mask.parent, "--masks", mask.parent
    )
    assert image.read_bytes() == before and list(mask.parent.iterdir()) == [mask]


def test_a_failed_write_leaves_nothing_behind(demo, image, out):
    (out / "a.png").mkdir(parents=True)
    assert "Cannot write" in refused(demo, image, "-o", out)
    assert [path.name for path in out.iterdir()] == ["a.png"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--device", "cuda:99"], "the device 'cuda:99'"),
        (["--scales", "0.5,1"], "--preset pspnet"),
        (["--scales", "nan"], "above 0"),
        (["--mean", "a,b,c"], "as numbers"),
        (["--output", "porb"], "Did you mean 'prob'"),
        (["--masks", IMAGES], "no mask with the stem"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(demo, image, out, flags, cause):
    assert cause in refused(demo, image, "-o", out, *flags) and not out.exists()


def test_a_wrong_folder_is_refused(demo, tmp_path, image, out):
    assert "`caffe2torch convert` wrote" in refused(tmp_path, image, "-o", out)
    assert "no images" in refused(demo, demo, "-o", out)
    assert "with -o" in refused(demo, image)


def test_processes_share_the_images_and_gather_the_scores(demo, out):
    """The variables are those that torchrun sets."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2"}
    command = [
        sys.executable,
        "-m",
        "caffe2torch",
        "run",
        demo,
        IMAGES,
        "-o",
        out,
        "--masks",
        MASKS,
    ]
    processes = [
        subprocess.Popen(
            [*command, "--device", "cpu"],
            env={**os.environ, **shared, "LOCAL_WORLD_SIZE": "2", "RANK": rank},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    first, second = (process.communicate(timeout=300)[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert "over 6 images" in first and scores_in(first)["mean IoU"] == 0.925
    assert "Scores" not in second and len(list(out.glob("*.png"))) == 6
