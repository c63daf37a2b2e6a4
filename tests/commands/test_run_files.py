"""The files that `run` reads, and those that it may replace."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import caffe2torch
from support import DEMO, FIXTURES, run_cli
from support.nets import declare, layer
from support.running import SOFTMAX, noise, pixels_of, ran, refused, save, scores_in

IMAGES, MASKS = FIXTURES / "demo/images", FIXTURES / "demo/masks"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return caffe2torch.convert(*DEMO, folder, mean=(103.939, 116.779, 123.68))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def results(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("[!.]*.*"))


def test_a_users_file_is_replaced_only_by_force(demo, tmp_path):
    masks = shutil.copytree(MASKS, tmp_path / "masks")
    assert "'0.png', '1.png'" in refused(demo, IMAGES, "-o", masks)
    assert (masks / "5.png").read_bytes() == (MASKS / "5.png").read_bytes()
    ran(demo, IMAGES / "0.png", "-o", masks, "--force")
    ran(demo, IMAGES / "0.png", "-o", masks, "--scale", "0.5")
    save(masks / "0.png", noise(9, 9))
    assert "--force" in refused(demo, IMAGES / "0.png", "-o", masks)
    assert "--force" in refused(demo, save(masks / "1.jpg", noise(9, 9)), "-o", masks)


def test_a_short_write_is_an_error_and_leaves_no_part(demo, tmp_path):
    script = """
import resource, caffe2torch.cli
resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))
caffe2torch.cli.main()
"""
    arguments = "run", demo, IMAGES, "-o", "out", "--overlay"
    done = subprocess.run(
        [sys.executable, "-B", "-c", script, *arguments],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1 and "Cannot write" in done.stderr
    for path in (tmp_path / "out").iterdir():
        assert path.name == ".caffe2torch" or pixels_of(path).shape[:2] == (97, 97)


@pytest.mark.parametrize(
    ("back", "fore", "void", "flags"),
    [(0, 1, 255, ()), (0, 100, 0, ()), (1, 2, 1, ("--foreground", "2-9"))],
)
def test_masks_of_any_values_give_one_score(demo, tmp_path, back, fore, void, flags):
    for path in MASKS.iterdir():
        mask = np.where(pixels_of(path) > 0, fore, back).astype("u1")
        mask[0, :3] = void
        save(tmp_path / "gt" / path.name, mask)
    command = demo, IMAGES, "-o", "out", "--masks", "gt"
    if flags:
        assert refused(*command).count("holds the values 1, 2") == 1
    assert scores_in(ran(*command, *flags).output)["mean IoU"] == 0.925


def test_run_and_evaluate_give_the_same_scores(demo):
    found = scores_in(
        ran(demo, IMAGES, "-o", "out", "--masks", MASKS, "--overlay").output
    )
    (row,) = json.loads(run_cli("evaluate", "out", "--masks", MASKS, "--json").stdout)
    assert list(found.values()) == pytest.approx(list(row.values())[2:-1], abs=5e-4)


def test_images_and_their_masks_may_share_a_folder(demo, tmp_path):
    for n in range(2):
        save(tmp_path / f"d/{n}.jpg", pixels_of(IMAGES / f"{n}.png"))
        shutil.copy(MASKS / f"{n}.png", "d")
    together = ran(demo, "d", "-o", "out", "--masks", "d").stdout
    assert (
        together
        == ran(demo, "d/0.jpg", "d/1.jpg", "-o", "out", "--masks", MASKS).stdout
    )
    assert "its own mask" in refused(demo, IMAGES, "-o", "out", "--masks", IMAGES)


def test_subfolders_keep_their_layout_and_our_own_are_left_out(demo, tmp_path):
    for name in ("a/0", "b/c/0"):
        save(tmp_path / f"d/{name}.png", noise(9, 9))
        save(tmp_path / f"d/gt/{name}.png", np.eye(9, dtype="u1"))
    (tmp_path / "d/b/loop").symlink_to(tmp_path / "d")
    for _ in range(2):
        assert (
            "over 2 images" in ran(demo, "d", "-o", "d/out", "--masks", "d/gt").output
        )
    assert results(tmp_path / "d/out") == ["a/0.png", "b/c/0.png"]


def test_an_authors_list_is_read(demo, tmp_path):
    for name in ("a", "b", "c d", "sub/e", "unlisted"):
        save(tmp_path / f"set/imgs/{name}.jpg", noise(9, 9))
    lines = (
        "\ufeff/imgs/a.jpg /gt/a.png",
        "imgs/b",
        "",
        "set/imgs/c d.jpg 7",
        "imgs\\sub\\e.jpg",
    )
    (tmp_path / "set/test.lst").write_bytes("\r\n".join(lines).encode())
    ran(demo, "set/test.lst", "-o", "out")
    assert results(tmp_path / "out") == ["a.png", "b.png", "c d.png", "sub/e.png"]
    (tmp_path / "set/test.lst").write_text("imgs/a.jpg\nimgs/gone.jpg")
    assert "line 2: there is no image 'imgs/gone.jpg'" in refused(
        demo, "set/test.lst", "-o", "out"
    )


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("\ufeffant\r\nbée\r\n\r\n".encode(), "1 bée"),
        (
            b'item { name: "b" label: 1 display_name: "bee" }\nitem { label: 0 }',
            "1 bee",
        ),
        (b"name\nant\nbee", "names 3 classes, but the net has 2"),
        (b"bee", "names 1 classes"),
        ("ant\nbee".encode("utf-16"), "UTF-16"),
        ("ant\nbée".encode("latin-1"), "not UTF-8"),
    ],
)
def test_labels_are_right_or_refused(nets, tmp_path, content, told):
    fc = layer(
        "InnerProduct", "score", "data", fields="inner_product_param { num_output: 2 }"
    )
    folder = nets.convert(declare("data", 1, 3, 4, 4) + fc + SOFTMAX, mean=0)
    (tmp_path / "names").write_bytes(content)
    assert told in run_cli("run", folder, IMAGES / "0.png", "--labels", "names").output


def test_earlier_results_are_not_taken_for_images(demo, tmp_path):
    save(tmp_path / "d/a.jpg", noise(9, 9))
    for out in ("d/first", "d/second", "d", "d"):
        assert "Ran 1 image;" in ran(demo, "d", "-o", out, "--overlay").output
    assert "Ran 2 images" in ran(demo, "d/first", "-o", "again").output


def test_two_classes_take_masks_of_0_and_255(demo, tmp_path):
    found = []
    for level in (1, 255):
        for path in MASKS.iterdir():
            save(tmp_path / "gt" / path.name, (pixels_of(path) > 0) * np.uint8(level))
        text = ran(demo, IMAGES, "-o", "out", "--masks", "gt", "--as", "classes").output
        (row,) = json.loads(
            run_cli("evaluate", "out", "--masks", "gt", "--json").stdout
        )
        found += [scores_in(text)["mIoU"], round(row["miou"], 4)]
    assert len(set(found)) == 1 and found[0] > 0.9
