"""docs/tutorial.md runs as written."""

import re
import shlex

from support import FIXTURES, ROOT, run_cli, run_python


def test_the_tutorial_lifts_the_demos_iou(tmp_path, monkeypatch):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL
    )
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line)
        if program == "python":
            run_python(*arguments)
        else:
            done = run_cli(*arguments)
            assert done.exit_code == 0, done.output
    rows = [row for row in done.stdout.splitlines() if re.search(r"\d\.\d{3}", row)]
    before, after = (float(re.findall(r"\d\.\d+", row)[-1]) for row in rows)
    assert before < 0.45 and after > 0.8
    assert {"curves.png", "progress.png"} <= {
        p.name for p in tmp_path.glob("build/**/*")
    }
