"""A solverstate: the iteration, the caffemodel's name, and the rule's history."""

import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from caffe2torch.errors import ConversionError, dimensions, printable
from caffe2torch.formats import wire
from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.formats.caffemodel import read_blob, unpadded
from caffe2torch.formats.caffemodel_writer import blob_field
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.hdf5 import read_hdf5_state, write_hdf5
from caffe2torch.formats.prototxt import decode
from caffe2torch.formats.recognition import Kind, recognise, wrong_file
from caffe2torch.formats.schema import message_class

_ITERATION, _LEARNED_NET, _HISTORY = 1, 2, 3  # field numbers


class SolverState(NamedTuple):
    iteration: int
    learned_net: str
    # For each of the rule's histories, one array for every blob of the net in turn.
    history: Sequence[Array]


def read_solverstate(file: SourceFile) -> SolverState:
    kind = recognise(file)
    if kind is Kind.HDF5:
        return SolverState(*read_hdf5_state(file))
    if kind is not Kind.SOLVERSTATE:
        raise wrong_file(file, kind, "a solverstate")
    iteration, learned_net, history = 0, "", []
    try:
        for number, _, data in wire.fields(file.data):
            if number == _ITERATION:
                iteration = wire.varint(data)[0]
            elif number == _LEARNED_NET:
                learned_net = decode(data)
            elif number == _HISTORY:
                history.append(read_blob(data))
    except wire.WireError:
        raise ConversionError(
            f"{file} is truncated or damaged. Use an earlier snapshot."
        ) from None
    return SolverState(iteration, learned_net, history)


def learned_net(state: SolverState, file: SourceFile) -> Path:
    """The caffemodel: beside the state, since both get moved, or where it says."""
    beside = file.path.parent / PureWindowsPath(state.learned_net).name
    for path in (beside, Path(state.learned_net)):
        if os.path.isfile(path):
            return path
    raise ConversionError(
        f"{file} goes with {printable(state.learned_net)}, which is not there. Put "
        "that caffemodel beside it."
    )


def histories(
    state: SolverState, file: SourceFile, shapes: Sequence[Shape], count: int
) -> list[list[Array]]:
    """`count` lists of arrays, for a net whose blobs have these shapes."""
    if len(state.history) != count * len(shapes):
        raise ConversionError(
            f"{file} holds {len(state.history)} blobs of history, but this solver and "
            f"net have {count * len(shapes)}. Use those that wrote it, or start anew "
            "from its caffemodel."
        )
    found: list[list[Array]] = [[] for _ in range(count)]
    for at, array in enumerate(state.history):
        shape = shapes[at % len(shapes)]
        if unpadded(array.shape) != unpadded(shape):
            raise ConversionError(
                f"{file} has a history of {dimensions(array.shape)} for a blob of "
                f"{dimensions(shape)}. Use the net that wrote it."
            )
        found[at // len(shapes)].append(np.array(array, np.float32).reshape(shape))
    return found


def write_solverstate(
    state: SolverState, steps_taken: int, path: Path, hdf5: bool = False
) -> None:
    """`steps_taken` counts the drops of a multistep rate, which Caffe goes on from."""
    if hdf5:
        entries = {
            "iter": np.array([state.iteration], np.int32),
            "current_step": np.array([steps_taken], np.int32),
            "learned_net": np.bytes_(os.fsencode(state.learned_net) + b"\0"),
            "history": None,
            **{f"history/{at}": array for at, array in enumerate(state.history)},
        }
        write_hdf5(entries, path)
        return
    head = message_class("SolverState")(
        iter=state.iteration, learned_net=state.learned_net, current_step=steps_taken
    )
    with path.open("wb") as file:
        file.write(head.SerializeToString())
        for array in state.history:
            file.writelines(blob_field(bytes([_HISTORY << 3 | wire.SIZED]), array))
