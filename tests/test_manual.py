"""The manual's commands and examples run as written, and its links lead somewhere."""

import re
import shlex

import pytest

import caffe2torch
from caffe2torch.cli import main
from support import DEMO, FIXTURES, ROOT, run_cli, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These name files or programs that a clone lacks, so only their flags are checked.
ELSEWHERE = re.compile(
    r"FlowNet2|colorization|my_edges|srm|dump|--caffe-python|demo\.py|solve\.py|discover"
)
# Their examples have tests of their own, or need a compiler or a published model.
NOT_RUN = {
    "plugins.md": "sh python",
    "tutorial.md": "sh python",
    "speed.md": "python",
    "backbone.md": "python",
}
STAND_INS = {
    "pspnet.prototxt": DEMO[0],
    "weights.caffemodel": DEMO[1],
    "fixtures": FIXTURES,
}


def blocks(page):
    found = re.findall(
        r"^ *```(sh|python)\n(.*?)```",
        page.read_text("utf-8"),
        re.DOTALL | re.MULTILINE,
    )
    return [block for block in found if block[0] not in NOT_RUN.get(page.name, "")]


def run_command(line):
    program, *args = shlex.split(line, comments=True) or [""]
    if ELSEWHERE.search(line) and program == "caffe2torch":
        command = main.commands[args[0]]
        flags = {x for one in command.params for x in (*one.opts, *one.secondary_opts)}
        own = args[1 : args.index("demo.py")] if "demo.py" in args else args[1:]
        assert {word for word in own if word[:2] == "--"} <= flags, line
    elif program == "caffe2torch" and args[0] == "python":
        run_python("-m", "caffe2torch", *args)
    elif program == "caffe2torch":
        result = run_cli(*args)
        assert result.exit_code == 0, f"{line}\n{result.output}"
    elif program == "python" and not ELSEWHERE.search(line):
        run_python(*args)


@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, target in STAND_INS.items():
        (tmp_path / name).symlink_to(target)
    caffe2torch.convert(*DEMO, "demo", mean=[103.939, 116.779, 123.68])
    for language, text in blocks(page):
        if language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                run_command(line)
        elif not text.startswith(("self.", "torch.")):  # those are excerpts
            run_python("-c", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for name, anchor in re.findall(
        r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")
    ):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            slugs = (
                re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles
            )
            assert anchor in slugs, f"{name}#{anchor}"
