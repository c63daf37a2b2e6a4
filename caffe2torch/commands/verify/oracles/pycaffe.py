"""Runs the dump script under the user's own Caffe."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from caffe2torch.commands.verify.wiring import Wiring
from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.emit.weights_file import state_arrays
from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel_writer import write_layers

SCRIPT = Path(__file__).with_name("dump_blobs.py")
SHOWN_LINES = 8


def dump_with(
    python: str,
    gpu: bool,
    conversion: Conversion,
    wiring: Wiring,
    inputs: Mapping[str, Array],
    scratch: Path,
) -> Path:
    """Write a dump of every layer's value into `scratch`, and return its path."""
    options, weights = conversion.options, conversion.weights.file
    # Python looks for imports beside a script, so it must not run among our modules.
    script, given, dump = (scratch / n for n in (SCRIPT.name, "in.npz", "dump.npz"))
    command = [python, str(script), str(conversion.net.file.path.absolute())]
    if conversion.weights.source.manifest or options.set_blobs:  # no file has these
        command.append(str(path := scratch / "weights.caffemodel"))
        write_layers(conversion.saved_layers(state_arrays(conversion.tree), ()), path)
    elif weights:
        command.append(str(weights.path.absolute()))
    command += [f"--out={dump}", f"--inputs={given}", f"--phase={options.phase}"]
    command += [f"--stage={stage}" for stage in options.stages]
    command += [] if options.level is None else [f"--level={options.level}"]
    command += ["--gpu"] * gpu
    arrays = {f"input/{name}": x for name, x in inputs.items()}
    arrays["wanted"] = np.array([blob.name for blob in wiring.makers])
    try:
        script.write_bytes(SCRIPT.read_bytes())
        np.savez(given, **arrays)  # type: ignore[arg-type, unused-ignore]
        done = subprocess.run(
            command,
            env={"GLOG_minloglevel": "2", **os.environ},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise ConversionError(
            f"Cannot run {python}: {error.strerror}. Give --caffe-python the path of a "
            "Python that can `import caffe`."
        ) from None
    if done.returncode or not dump.exists():
        said = done.stdout.partition("*** Check failure stack trace")[0].splitlines()
        # Indented lines are the frames of a traceback, which would bury the cause.
        lines = [f"  {line.rstrip()}" for line in said if line[:1].strip()]
        lines = [line for line in lines if "Traceback (most recent" not in line]
        raise ConversionError(
            "\n".join(
                [
                    f"{python} wrote no dump, and ended with status {done.returncode}:",
                    *lines[-SHOWN_LINES:],
                    _remedy(done.stdout, gpu),
                ]
            )
        )
    return dump


def _remedy(said: str, gpu: bool) -> str:
    if re.search("No module named|has no field named|Unknown layer type", said):
        return "It needs the pycaffe of the fork that this net is for."
    if gpu:
        return "If that Caffe has no GPU to use, leave out --caffe-gpu."
    return "If a layer of that fork works only on a GPU, add --caffe-gpu."
