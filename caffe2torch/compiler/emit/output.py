"""Everything that a conversion's folder holds."""

from pathlib import Path

from caffe2torch.compiler.emit.folder import write_folder
from caffe2torch.compiler.emit.losses_file import losses_source
from caffe2torch.compiler.emit.manifest import Manifest, build_manifest
from caffe2torch.compiler.emit.model_file import WEIGHTS_FILE, model_source
from caffe2torch.compiler.emit.preprocess_file import write_preprocess
from caffe2torch.compiler.emit.solver_file import solver_source
from caffe2torch.compiler.emit.weights_file import write_weights
from caffe2torch.compiler.pipeline import Conversion
from caffe2torch.net.solver import SolverSpec


def sources(conversion: Conversion, solver: SolverSpec | None = None) -> dict[str, str]:
    """The Python files, by name."""
    texts = {
        "model.py": model_source(conversion),
        "losses.py": losses_source(conversion),
    }
    if solver:
        texts["solver.py"] = solver_source(conversion, solver)
    return texts


def write_conversion(
    conversion: Conversion, folder: Path, force: bool, solver: SolverSpec | None = None
) -> None:
    preprocessing = (
        conversion.preprocessing
    )  # which may be refused, so before the weights are copied

    def fill(staged: Path) -> Manifest:
        checksum = write_weights(conversion.tree, staged / WEIGHTS_FILE)
        for name, text in sources(conversion, solver).items():
            (staged / name).write_bytes(text.encode())
        if preprocessing:
            write_preprocess(preprocessing, conversion.tree.root.name, staged)
        return {**build_manifest(conversion), "files": {WEIGHTS_FILE: checksum}}

    write_folder(folder, fill, force)
