"""`caffe2torch evaluate`, with PySODMetrics as the oracle."""

import csv
import json
import shutil

import cv2
import numpy as np
import py_sod_metrics as sod
import pytest
from PIL import Image
from scipy import ndimage

from caffe2torch.commands.evaluate.saliency import Truth, tally_map
from caffe2torch.commands.evaluate.scores import curves_of, scores_of
from caffe2torch.commands.run.drawing import class_image
from caffe2torch.formats.masks import Mask
from support import run_cli
from support.running import save

pytestmark = pytest.mark.filterwarnings("ignore:This class will be removed")


def standard(pairs):
    """The scores and the curves."""
    found = {}
    for kind in (
        sod.MAE,
        sod.Smeasure,
        sod.WeightedFmeasure,
        sod.Fmeasure,
        sod.Emeasure,
    ):
        metric = kind()
        for levels, mask in pairs:
            metric.step(levels, mask)
        found.update(metric.get_results())
    scores = {"mae": found["mae"], "s_measure": found["sm"], "weighted_f": found["wfm"]}
    curves = {"precision": found["pr"]["p"][::-1], "recall": found["pr"]["r"][::-1]}
    for name in "fe":
        curves[name] = curve = found[f"{name}m"]["curve"][::-1]
        scores[f"adaptive_{name}"] = found[f"{name}m"]["adp"]
        scores[f"mean_{name}"], scores[f"max_{name}"] = curve.mean(), curve.max()
    return scores, curves


def assert_standard(scores, curves, pairs):
    expected, expected_curves = standard(pairs)
    assert {name: scores[name] for name in expected} == pytest.approx(
        expected, abs=1e-6
    )
    for name, curve in expected_curves.items():
        np.testing.assert_allclose(curves[name], curve, atol=1e-6, rtol=0)


def pair(seed, size=(30, 41)):
    random = np.random.default_rng(seed)
    field, error = ndimage.gaussian_filter(random.normal(size=(2, *size)), (0, 3, 3))
    levels = (128 + 900 * (field + error / 2)).clip(
        *sorted(random.integers(256, size=2))
    )
    return levels.astype("u1"), (field > field.mean() + field.std() / 2) * np.uint8(255)


LEVELS, MASK = pair(0)
BLACK = np.zeros_like(MASK)
SQUARE, DOT = BLACK.copy(), BLACK.copy()
SQUARE[2:6, 3:9] = SQUARE[20:28, 30:38] = DOT[7, 9] = 255


@pytest.mark.parametrize("mask", [MASK, BLACK, ~BLACK, SQUARE, DOT, ~DOT, LEVELS])
def test_odd_maps_and_masks_score_as_in_the_standard_package(mask):
    for levels in (LEVELS, mask, ~mask, BLACK, ~BLACK, BLACK + 77, SQUARE // 2 + 9):
        tally = tally_map(levels, Truth(Mask(mask, None)))
        assert_standard(scores_of(tally), curves_of(tally), [(levels, mask)])


def test_random_maps_score_as_in_the_standard_package():
    for seed in range(60):
        levels, mask = pair(seed, (12 + seed, 70 - seed))
        tally = tally_map(levels, Truth(Mask(mask, None)))
        assert_standard(scores_of(tally), curves_of(tally), [(levels, mask)])


def test_an_object_on_the_last_row_has_an_s_measure():
    """The standard package gives NaN, for two of its regions are empty."""
    mask = BLACK.copy()
    mask[-1, 5:9] = 255
    assert scores_of(tally_map(mask, Truth(Mask(mask, None))))[
        "s_measure"
    ] == pytest.approx(1)


def test_void_pixels_count_in_no_score():
    void = np.zeros((40, 41), bool)
    void[30:] = True
    levels, mask = (
        np.pad(x, ((0, 10), (0, 0))) for x in (LEVELS, SQUARE[::-1] * (MASK > 0))
    )
    levels[30:], mask[27:] = 255, 0
    found = scores_of(tally_map(levels, Truth(Mask(mask, void))))
    assert found == pytest.approx(
        scores_of(tally_map(LEVELS, Truth(Mask(mask[:30], None))))
    )


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = {
        "a": pair(1),
        "b": pair(2, (20, 9)),
        "c/a": (LEVELS, BLACK),
        "d": (LEVELS, ~BLACK),
    }
    for name, (levels, mask) in found.items():
        for folder, content in (("ours", levels), ("=$worse$", ~levels), ("gt", mask)):
            save(tmp_path / folder / f"{name}.png", content)
    return list(found.values())


def evaluated(*args, code=0):
    result = run_cli("evaluate", "--masks", "gt", *args)
    assert result.exit_code == code, result.output
    return " ".join(result.output.split()) if code else result.stdout


def test_folders_make_one_table_in_three_forms(pairs, tmp_path):
    save(tmp_path / "ours/a.overlay.jpg", LEVELS)
    folders = "ours", "=$worse$"
    ours, worse = json.loads(evaluated(*folders, "--json"))
    assert_standard(ours, ours.pop("curves"), pairs)
    assert_standard(worse, worse["curves"], [(~a, b) for a, b in pairs])
    rows = list(csv.DictReader(evaluated(*folders, "--csv").splitlines()))
    assert rows[0] == {name: str(value) for name, value in ours.items()}
    assert rows[1]["maps"] == "'=$worse$"
    head, best, other = (line.split() for line in evaluated(*folders).splitlines()[:3])
    assert head[1:3] == ["MAE", "S"] and other[1] == f"{worse['mae']:.3f}"
    assert best[1:3] == [f"{ours['mae']:.3f}*", f"{ours['s_measure']:.3f}*"]


def test_the_plot_replaces_only_a_plot(pairs, tmp_path):
    for _ in range(2):
        evaluated("ours", "=$worse$", "--plot", "curves.svg")
        evaluated("ours", "--plot", "ours/curves.png")
    assert "=$worse$" in (tmp_path / "curves.svg").read_text()
    (tmp_path / "mine.png").write_text("mine")
    assert "--force" in evaluated("ours", "--plot", "mine.png", code=1)
    assert "is an input" in evaluated("ours", "--plot", "gt/a.png", "--force", code=1)
    assert ".pdf" in evaluated("ours", "--plot", "curves.doc", code=1)


def test_a_file_without_its_partner_is_named(pairs, tmp_path):
    (tmp_path / "ours/b.png").rename(tmp_path / "ours/e.png")
    text = evaluated("ours", code=1)
    assert "ours has no map for 'b'" in text and "gt has no mask for 'e'" in text


def test_a_map_of_another_size_is_resized_only_when_asked(pairs, tmp_path):
    save(tmp_path / "ours/b.png", LEVELS)
    assert "b.png is 30x41" in evaluated("ours", code=1)
    pairs[1] = cv2.resize(LEVELS, (9, 20)), pairs[1][1]
    (found,) = json.loads(evaluated("ours", "--resize", "--json"))
    assert_standard(found, found["curves"], pairs)


@pytest.mark.parametrize("first", [0, 1])
def test_class_maps_get_an_iou_for_each_class(tmp_path, monkeypatch, first):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    truth = random.choice([0, 1, 2, 255], (2, 9, 9)).astype("u1")
    guess = random.integers(4, size=(2, 9, 9), dtype="u1")
    for n in range(2):
        save(tmp_path / f"gt/{n}.png", truth[n])
        class_image(guess[n], 4).save(save(tmp_path / f"palette/{n}.png", guess[n]))
        save(tmp_path / f"gray/{n}.png", guess[n])
    a, b = (x[(truth != 255) & (truth >= first)] for x in (guess, truth))
    each = {
        str(c): ((a == c) & (b == c)).sum() / ((a == c) | (b == c)).sum()
        for c in range(first, 4)
    }
    flags = "palette", "gray", "--first-class", first
    for found in json.loads(evaluated(*flags, "--json")):
        assert found["iou_by_class"] == pytest.approx(each)
        assert found["miou"] == pytest.approx(np.mean(list(each.values())))
        assert found["pixel_accuracy"] == pytest.approx((a == b).mean())
    assert f"{each['2']:.4f}*" in evaluated(*flags).partition("IoU of class")[2]
    shutil.copytree("gray", "light")
    Image.fromarray(truth[0]).save("light/0.png")
    assert "--as classes" in evaluated("gray", "light", code=1)
