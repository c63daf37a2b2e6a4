"""A converted folder as it was when training began, which each snapshot repeats."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from torch import nn

from caffe2torch.commands.train.snapshots import STATE_FILE, State, write_state
from caffe2torch.compiler.emit.output import CHECKPOINTS
from caffe2torch.compiler.emit.preprocess_file import write_preprocess
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError
from caffe2torch.formats.manifest import MANIFEST_FILE, WEIGHTS_FILE, Manifest
from caffe2torch.formats.writing import checksum
from caffe2torch.model.converted import load_model

_COPIED = (
    ".py",
    ".prototxt",
    ".npy",
)  # at any size; other files only if they are small
_MOST_BYTES = 1 << 24


class FolderCopy:
    """The code, and what else it may read. `preprocessing` replaces the folder's."""

    def __init__(
        self, origin: Path, manifest: Manifest, preprocessing: PreprocessingSpec | None
    ) -> None:
        self.origin, self.manifest, self.preprocessing = origin, manifest, preprocessing
        self.files: Mapping[str, bytes] = {
            path.name: path.read_bytes()
            for path in origin.iterdir()
            if path.is_file()
            and path.name not in (MANIFEST_FILE, STATE_FILE)
            and path.suffix not in (*CHECKPOINTS, ".caffemodel", ".onnx")
            and path.name[0] != "."
            and (path.suffix in _COPIED or path.stat().st_size <= _MOST_BYTES)
        }

    def write(self, folder: Path, _: State) -> Manifest:
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        if not self.preprocessing:
            return self.manifest
        write_preprocess(self.preprocessing, self.manifest["class"], folder)
        return {**self.manifest, "preprocessing": self.preprocessing.record()}

    def rehearse(self, model: nn.Module) -> None:
        """An edited `load()` must bring back the weights of a snapshot, all of them."""
        path = self.origin / "model.py"
        if checksum(path) == self.manifest.get("files", {}).get(path.name):
            return
        state = model.state_dict(keep_vars=True)
        moved = {tensor: tensor.detach() + 1 for tensor in state.values()}
        state = {key: moved[tensor] for key, tensor in state.items()}
        with (
            tempfile.TemporaryDirectory() as trial,
            suppress(ConversionError, KeyError),
        ):
            self.write(Path(trial), state)
            write_state(state, Path(trial, WEIGHTS_FILE))
            loaded = load_model(Path(trial)).state_dict()
            if all(loaded[key].equal(tensor) for key, tensor in state.items()):
                return
        raise ConversionError(
            f"`load()` in {path} would not load a snapshot whole. Make "
            f"it read all weights from the {WEIGHTS_FILE} beside it, as its last step, "
            "and build any new layer in `__init__`."
        )
