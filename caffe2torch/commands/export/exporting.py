"""The public `export`, which chooses the format by the file's suffix."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from caffe2torch.commands.export.request import Examples, Request
from caffe2torch.compiler.emit.folder import untouched_files
from caffe2torch.errors import ConversionError
from caffe2torch.formats.files import AnyPath
from caffe2torch.formats.writing import own_file
from caffe2torch.model.to_caffe import export_caffemodel


def export(
    folder: AnyPath,
    file: AnyPath,
    *,
    optimize: bool = False,
    static: bool = False,
    inputs: Examples = None,
    plugins: Sequence[AnyPath] = (),
    force: bool = False,
) -> Path:
    """Write a converted folder as `file`, an .onnx or a .caffemodel, and return that.

    ONNX holds the model, edits included, and is written only if onnxruntime computes
    from it what the model does. A caffemodel holds the weights as they are now.

    Args:
        optimize: For ONNX, first apply the exact rewrites that suit any runtime.
        static: For ONNX, fix every size. Otherwise all are free that can be.
        inputs: For ONNX, examples to check on: arrays by blob name, or an npz file.
        plugins: Those that the folder was converted with, unless it is plain ONNX.
        force: Also replace a file that was edited, or that `export` did not write.

    Raises:
        ConversionError: With the cause and the remedy. Nothing has been written.
    """
    request = Request(optimize, static, inputs, plugins, force)
    write_export(Path(folder), Path(file), request)
    return Path(file)


def write_export(folder: Path, file: Path, request: Request) -> list[str]:
    """`export`, with lines that describe the file."""
    suffix = file.suffix.lower()
    if suffix not in (".onnx", ".caffemodel"):
        raise ConversionError(f"{file} must end in .onnx or .caffemodel.")
    target = own_file(file, "export", request.force)
    if suffix == ".caffemodel":
        if request.optimize or request.static or request.inputs is not None:
            raise ConversionError(
                "--optimize, --static and --inputs are for ONNX. A caffemodel holds "
                "only the weights: leave them out."
            )
        with target.staged() as path:
            export_caffemodel(folder, path, request.plugins)
        edited = "model.py" not in untouched_files(folder, "convert")
        return ["It holds the weights, but not your edits to model.py."] * edited
    if not all(map(find_spec, ("onnxruntime", "onnxscript"))):
        raise ConversionError(
            "Exporting to ONNX needs more packages: pip install onnxruntime onnxscript"
        )
    from caffe2torch.commands.export.onnx_file import onnx_of, summary

    checked = onnx_of(folder, request)
    target.write(checked.traced.content)
    return summary(checked)
