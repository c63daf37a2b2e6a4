"""Adds a published net to caffe2torch/dialects/known.json.

python tools/add_known_net.py HED deploy.prototxt train_val.prototxt --dialect hed
"""

import json
from contextlib import suppress
from pathlib import Path

import click

from caffe2torch.compiler.lowering.registry import built_in
from caffe2torch.compiler.preprocessing.presets import PRESETS
from caffe2torch.dialects import known
from caffe2torch.dialects.topics import dialects_of
from caffe2torch.errors import ConversionError
from caffe2torch.formats.files import open_file
from caffe2torch.net.net import read_net
from caffe2torch.options import Options

TABLE = Path(known.__file__).with_suffix(".json")


def fingerprints(prototxt: str) -> set[str]:
    """One for each phase in which Caffe could set the net up."""
    found = set()
    for phase in ("test", "train"):
        with suppress(ConversionError):
            net = read_net(open_file(prototxt), Options(phase=phase), built_in().traits)
            found.add(known.fingerprint(net))
    if not found:
        raise click.ClickException(f"{prototxt} holds no net. Try `inspect` on it.")
    return found


@click.command(help=__doc__)
@click.argument("name")
@click.argument("prototxts", nargs=-1, required=True)
@click.option("--dialect", type=click.Choice(dialects_of(built_in().topics.values())))
@click.option("--preset", "presets", type=click.Choice(PRESETS), multiple=True)
def add(
    name: str, prototxts: tuple[str, ...], dialect: str | None, presets: tuple[str, ...]
) -> None:
    rows = json.loads(TABLE.read_text("utf-8"))
    row = rows.pop(name, {})
    marks = set(row.pop("fingerprints", ())).union(*map(fingerprints, prototxts))
    for other, taken in rows.items():
        if marks.intersection(taken["fingerprints"]):
            raise click.ClickException(f"The table has this net already, as {other}.")
    facts = {"dialect": dialect, "presets": presets, "fingerprints": sorted(marks)}
    rows[name] = row | {key: fact for key, fact in facts.items() if fact}
    lines = (f"  {json.dumps(key)}: {json.dumps(rows[key])}" for key in sorted(rows))
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    add()
