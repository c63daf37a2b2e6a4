"""The names of a converted folder's files, and the reading of its manifest."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from caffe2torch.errors import ConversionError

MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.safetensors"
PROTOTXT_FILE = "net.prototxt"
FORMAT = 2
Manifest = dict[str, Any]


@contextmanager
def reading_manifest(folder: Path) -> Iterator[Manifest]:
    """The manifest. Any surprise in it, within the block, becomes a clear error."""
    path = folder / MANIFEST_FILE
    try:
        manifest = migrated(json.loads(path.read_bytes()))
        if manifest["format"] != FORMAT:
            raise ConversionError(
                f"{path} is from another version of caffe2torch. Convert again."
            )
        yield manifest
    except OSError as error:
        raise ConversionError(
            f"Cannot read {path}: {error.strerror}. Name a folder that "
            "`caffe2torch convert` wrote."
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ConversionError(
            f"{path} is damaged. Convert into another folder, and copy its "
            f"{MANIFEST_FILE} here."
        ) from None


def migrated(manifest: Manifest) -> Manifest:
    """A manifest of an earlier format, in today's terms."""
    if manifest["format"] == 1:
        if "grey" in (steps := manifest["preprocessing"] or {}):
            steps["grayscale"] = steps.pop("grey")
        if manifest["phase"] == "test":  # these were taken, and had no effect
            manifest["options"].update(aux_from=None, losses={})
        for name, output in manifest["outputs"].items():
            output.update(_proved_kind(name, output, manifest["layers"]))
        manifest["format"] = 2
    return manifest


def _proved_kind(name: str, output: Manifest, layers: Manifest) -> Manifest:
    """Format 1 said "logits" of any convolution or sum, and has no wiring to ask.

    Its order of layers still tells whether a sigmoid or a softmax came last.
    """
    last = latest = None
    for layer in layers.values():
        if layer["type"] in ("Sigmoid", "Softmax", "Convolution", "InnerProduct"):
            latest = layer["type"]
        if any(top["blob"] == name for top in layer["tops"]):
            last = latest
    if output["kind"] == "logits":
        return {
            "kind": "activations" if last in ("Sigmoid", "Softmax") else "raw values"
        }
    is_softmax = output["kind"] == "probabilities" and last == "Softmax"
    return {"classes": output["shape"][1]} if is_softmax and output["shape"][1:] else {}
