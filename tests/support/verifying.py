"""Runs `verify`, and plants faults for it to find."""

import json

from safetensors.numpy import load_file, save_file

from support import run_cli


def verified(*args):
    """The JSON report, once the exit status is seen to match its verdict."""
    result = run_cli("verify", *args, "--json")
    assert result.output.startswith("{"), result.output
    report = json.loads(result.output, parse_constant=lambda name: 1 / 0)
    assert result.exit_code == (report["verdict"] in ("differs", "dead"))
    return report


def statuses(report):
    return {row["layer"]: row["status"] for row in report["layers"]}


def refusal(*args):
    result = run_cli("verify", *args)
    assert result.exit_code in (1, 2)
    assert "Error: " in result.output
    return result.output


def module_of(folder, layer):
    manifest = json.loads((folder / "manifest.json").read_text())
    return manifest["layers"][layer]["module"]


def edit_source(folder, old, new):
    source = (folder / "model.py").read_text()
    assert old in source
    (folder / "model.py").write_text(source.replace(old, new, 1))


def edit_module(folder, layer, statement):
    """Make `load` run a statement on a layer's module, `it`."""
    lines = f"it = model.get_submodule({module_of(folder, layer)!r})\n    {statement}"
    edit_source(folder, "    return model.", f"    {lines}\n    return model.")


def swap_weights(folder, layer, *names):
    path = folder / "weights.safetensors"
    weights = {key: value.copy() for key, value in load_file(path).items()}
    a, b = (f"{module_of(folder, layer)}.{name}" for name in names)
    weights[a], weights[b] = weights[b], weights[a]
    save_file(weights, path)
