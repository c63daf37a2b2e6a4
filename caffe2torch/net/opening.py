"""The files that the user named, as a net and its weights."""

import os

from caffe2torch.errors import ConversionError, did_you_mean, listing
from caffe2torch.formats.caffemodel import read_caffemodel
from caffe2torch.formats.files import AnyPath, SourceFile, open_file
from caffe2torch.formats.recognition import Kind, recognise, wrong_file
from caffe2torch.net.embedded_net import check_understood, read_embedded_net
from caffe2torch.net.net import Net, build_net, read_net
from caffe2torch.net.traits import TraitsTable
from caffe2torch.net.weights import SavedWeights, WeightsFile
from caffe2torch.options import Options


def open_net(
    prototxt: AnyPath,
    weights: AnyPath | WeightsFile | None,
    options: Options,
    table: TraitsTable,
) -> tuple[Net, SavedWeights]:
    first = open_file(prototxt)
    second = open_file(weights) if isinstance(weights, str | os.PathLike) else weights
    if second is None and recognise(first) is Kind.CAFFEMODEL:
        read_caffemodel(first)  # which says so if the file is truncated
        second, net = first, build_net(read_embedded_net(first), first, options, table)
        check_understood(net.flow.upstream(net.outputs(options.outputs)))
    else:
        file = second.file if isinstance(second, WeightsFile) else second
        _check_order(first, file)
        if file:
            file.start_hashing()
        net = read_net(first, options, table)
    inputs = [top.name for layer in net.layers if layer.is_input for top in layer.tops]
    for name in options.input_shapes or ():
        if name not in inputs:
            raise ConversionError(
                f"{net.file} has no input {name!r}."
                + (
                    did_you_mean(name, inputs)
                    or f" It has {listing(inputs) or 'none'}."
                )
            )
    return net, SavedWeights(net, second)


def _check_order(first: SourceFile, second: SourceFile | None) -> None:
    kind = recognise(first)
    if kind is Kind.SOLVER:
        raise wrong_file(first, kind, "that net's prototxt")
    if kind in (Kind.CAFFEMODEL, Kind.HDF5) and second and recognise(second).is_text:
        raise ConversionError(
            f"The two files are swapped: {first} holds the weights, and {second} is "
            "text. Give the prototxt first, then the caffemodel."
        )
