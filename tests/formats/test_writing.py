"""We replace only what we wrote."""

import os
import shutil
import signal
import stat

import numpy as np
import pytest

import caffe2torch
from caffe2torch import ConversionError
from caffe2torch.compiler.emit.folder import (
    untouched_files,
    write_folder,
)
from caffe2torch.formats.writing import LEDGER_FILE, OwnFiles, own_file, scratch_in
from support import DEMO


def test_only_the_same_command_replaces_an_untouched_file(tmp_path):
    OwnFiles(tmp_path / "out", "run").write("sub/a", b"one")
    folder = (tmp_path / "out").rename(tmp_path / "moved")
    OwnFiles(folder, "run").write("sub/a", b"two")
    with pytest.raises(ConversionError, match="'sub/a'.*--force"):
        OwnFiles(folder, "verify").check(["sub/a", "b"])
    (folder / "sub/a").write_bytes(b"owt")
    with pytest.raises(ConversionError, match="--force"):
        OwnFiles(folder, "run").write("sub/a", b"three")
    assert [path.read_bytes() for path in (folder / "sub").iterdir()] == [b"owt"]
    OwnFiles(folder, "run", force=True).write("sub/a", b"three")
    assert OwnFiles(folder, "run").owns("sub/a")


def test_force_replaces_no_input_folder_or_device(tmp_path):
    (path := tmp_path / "a").write_text("mine")
    (tmp_path / "link").symlink_to(path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ConversionError, match="is an input"):
        own_file(tmp_path / "link", "verify", True, [path])
    for odd in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(ConversionError, match="a folder or a device"):
            own_file(odd, "verify", True)


def test_a_cut_ledger_loses_only_its_last_entry(tmp_path):
    for name in "ab":
        OwnFiles(tmp_path, "run").write(name, b"text")
    os.truncate(tmp_path / LEDGER_FILE, (tmp_path / LEDGER_FILE).stat().st_size - 9)
    OwnFiles(tmp_path, "run").write("c", b"text")
    assert list(filter(OwnFiles(tmp_path, "run").owns, "abc")) == ["a", "c"]


def test_a_log_is_ours_while_it_grows_and_guarded_once_sealed(tmp_path):
    files = OwnFiles(tmp_path, "train")
    files.write("log", b"head\n")
    files.append("log", b"row\n")
    assert OwnFiles(tmp_path, "train").owns("log")
    files.seal("log")
    assert OwnFiles(tmp_path, "train").owns("log")
    (tmp_path / "log").write_bytes(b"head\nrow\nmine\n")
    assert not OwnFiles(tmp_path, "train").owns("log")


def test_what_a_library_writes_beside_a_file_is_guarded_too(tmp_path):
    def export():
        with own_file(tmp_path / "a.onnx", "export", False).staged() as path:
            path.write_text("graph")
            path.with_suffix(".data").write_text("weights")

    export()
    export()
    (tmp_path / "a.data").write_text("mine")
    with pytest.raises(ConversionError, match="'a.data'"):
        export()
    assert sorted(os.listdir(tmp_path)) == [LEDGER_FILE, "a.data", "a.onnx"]


def test_sigterm_while_clearing_leaves_nothing(tmp_path, monkeypatch):
    def terminated(*_):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(shutil, "rmtree", terminated)
    with pytest.raises(SystemExit), scratch_in(tmp_path, tmp_path) as scratch:
        scratch.mkdir()
    assert not os.listdir(tmp_path)


def fill(staged):
    (staged / "model.py").write_text("ours")
    return {}


def test_a_folder_is_made_and_staged_with_the_usual_permissions(tmp_path):
    def looking(staged):
        assert {
            stat.S_IMODE(p.stat().st_mode) for p in (staged, *staged.parents[:2])
        } == {usual}
        return fill(staged)

    (tmp_path / "plain").mkdir()
    usual = stat.S_IMODE((tmp_path / "plain").stat().st_mode)
    write_folder(tmp_path / "new", looking, False)


def test_a_name_is_asked_of_the_file_system_which_may_ignore_case(
    tmp_path, monkeypatch
):
    (tmp_path / "Model.py").write_text("mine")
    exists = os.path.lexists
    monkeypatch.setattr(
        os.path, "lexists", lambda p: exists(str(p).replace("model.", "Model."))
    )
    with pytest.raises(ConversionError, match="--force"):
        write_folder(tmp_path, fill, False)


def test_a_folder_of_another_command_or_with_a_users_file_stays(tmp_path):
    write_folder(folder := tmp_path / "iter_2", fill, False, "train")
    with pytest.raises(ConversionError, match="--force"):
        write_folder(folder, fill, False)
    (folder / "notes").write_text("mine")
    write_folder(folder, fill, False, "train")
    assert (folder / "notes").read_text() == "mine"


@pytest.mark.parametrize("edited", [False, True])
def test_a_mean_image_stays_for_edited_code(tmp_path, edited):
    np.save(
        mean := tmp_path / "mean.npy", np.arange(3 * 97 * 97).reshape(3, 97, 97) % 99
    )
    folder = caffe2torch.convert(*DEMO, tmp_path / "demo", mean_file=mean)
    with (folder / "preprocess.py").open("a") as file:
        file.write("# mine\n" * edited)
    caffe2torch.convert(*DEMO, folder)
    assert (
        (folder / "preprocess.py").exists() == (folder / "mean.npy").exists() == edited
    )
    if edited:
        (folder / "preprocess.py").unlink()
    caffe2torch.convert(*DEMO, folder, mean_file=mean)


def test_converting_beside_the_sources_replaces_none_of_them(tmp_path):
    prototxt = shutil.copy(DEMO[0], tmp_path / "net.prototxt")
    for _ in range(2):
        caffe2torch.convert(prototxt, DEMO[1], tmp_path)
    assert "net.prototxt" not in untouched_files(tmp_path, "convert")
    np.save(
        mean := tmp_path / "mean.npy", np.arange(3 * 99 * 99).reshape(3, 99, 99) % 99
    )
    with pytest.raises(ConversionError, match="mean.npy, which is an input"):
        caffe2torch.convert(*DEMO, tmp_path, mean_file=mean, force=True)
