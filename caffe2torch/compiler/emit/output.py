"""Everything that a conversion's folder holds."""

from pathlib import Path

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.emit.folder import write_folder
from caffe2torch.compiler.emit.losses_file import losses_source
from caffe2torch.compiler.emit.manifest import build_manifest
from caffe2torch.compiler.emit.model_file import model_source
from caffe2torch.compiler.emit.preprocess_file import write_preprocess
from caffe2torch.compiler.emit.solver_file import solver_source
from caffe2torch.compiler.emit.weights_file import write_weights
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError, listing
from caffe2torch.formats.manifest import PROTOTXT_FILE, WEIGHTS_FILE, Manifest
from caffe2torch.formats.state_file import read_state
from caffe2torch.formats.writing import checksum, identity
from caffe2torch.net.solver import SolverSpec

CHECKPOINTS = (".safetensors", ".pt", ".pth", ".ckpt")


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

    _check_tuned_weights(conversion, folder)

    def fill(staged: Path) -> Manifest:
        written = write_weights(conversion.tree, staged / WEIGHTS_FILE)
        if not force:
            _check_own_source(conversion, folder, written)
        manifest = write_code(conversion, preprocessing, staged, solver)
        return {**manifest, "files": {WEIGHTS_FILE: written}}

    options = conversion.options
    named = filter(None, (options.mean_file, *options.plugins))
    inputs = [*(file.path for file in conversion.files), *map(Path, named)]
    write_folder(folder, fill, force, inputs=inputs)


def write_code(
    conversion: Conversion,
    preprocessing: PreprocessingSpec | None,
    folder: Path,
    solver: SolverSpec | None = None,
) -> Manifest:
    """All but the weights and the manifest, which it returns."""
    for name, text in sources(conversion, solver).items():
        (folder / name).write_bytes(text.encode())
    (folder / PROTOTXT_FILE).write_bytes(conversion.net.prototxt)
    if preprocessing:
        write_preprocess(preprocessing, conversion.tree.root.name, folder)
    record = preprocessing.record() if preprocessing else None
    return {**build_manifest(conversion), "preprocessing": record}


def _check_own_source(conversion: Conversion, folder: Path, written: str) -> None:
    """A folder that is converted into itself may hold the only copy of its weights."""
    source, old = conversion.weights.file, folder / WEIGHTS_FILE
    if source and identity(source.path) == identity(old) and checksum(old) != written:
        raise ConversionError(
            f"This would replace {old}, from which it converts, with other weights. "
            "Choose another folder with -o, or pass --force."
        )


def _check_tuned_weights(conversion: Conversion, folder: Path) -> None:
    """The user's own checkpoints must never be left beside a model with other keys."""
    found = (path for suffix in CHECKPOINTS for path in folder.glob(f"*{suffix}"))
    if tuned := sorted(path.name for path in found if path.name != WEIGHTS_FILE):
        shapes = {key: w.array.shape for key, w in conversion.tree.weights.items()}
        old = folder / WEIGHTS_FILE
        if old.exists() and shapes != {k: x.shape for k, x in read_state(old).items()}:
            raise ConversionError(
                f"{folder} holds {listing(tuned)}, which would not fit the new model: "
                "its state dict has other keys or shapes. Choose another folder with "
                "-o, or move them away."
            )
