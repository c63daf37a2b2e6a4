"""What PyTorch's default for convolutions on CUDA does to a model's outputs."""

import torch
from torch import Tensor

from caffe2torch.commands.devices import using_tf32
from caffe2torch.commands.verify.compare import ties
from caffe2torch.commands.verify.compare.difference import compare
from caffe2torch.commands.verify.subject import Inputs, Subject, as_array
from caffe2torch.formats.arrays import Array
from caffe2torch.model.probes import Stop
from caffe2torch.net.layer import Blob


def tf32_errors(subject: Subject, inputs: Inputs) -> dict[str, float]:
    """By output, how far it moves from its value in true float32."""
    exact, coarse = (_outputs(subject, inputs, tf32) for tf32 in (False, True))
    makers = subject.wiring.makers
    return {
        blob.name: compare(
            x, coarse[blob], ties.holds_indices(makers[blob], blob)
        ).error
        for blob, x in exact.items()
    }


def _outputs(subject: Subject, inputs: Inputs, tf32: bool) -> dict[Blob, Array]:
    found = {}

    def see(stop: Stop, value: Tensor) -> Tensor:
        if stop.returned:
            found[stop.blob] = as_array(value).copy()
        return value

    torch.manual_seed(0)  # random layers draw alike in both runs
    with using_tf32(tf32):
        subject.run(inputs, see)
    return found
