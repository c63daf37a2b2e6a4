"""Exports recorded cases, and runs the files."""

from functools import cache
from unittest.mock import patch

import onnxruntime
from torch.onnx._internal.exporter._registration import ONNXRegistry

import caffe2torch
from caffe2torch.commands.export.exporting import write_export
from caffe2torch.commands.export.request import Request
from support.nets import conv, declare, layer

PYRAMID = (
    declare("data", 1, 4, 9, 12)
    + layer(
        "Pooling",
        "pool",
        "data",
        fields="pooling_param{pool:AVE kernel_size:5 stride:5}",
    )
    + layer("Interp", "up", "pool", fields="interp_param{height:9 width:12}")
    + layer("Concat", "both", "data", "up")
    + conv("conv", "both", 2, 3)
)

# Torch builds this table anew for each export, which takes longer than a small net.
_registry = cache(ONNXRegistry.from_torchlib)


def sharing_registry():
    return patch.object(ONNXRegistry, "from_torchlib", staticmethod(_registry))


def open_onnx(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(path, options)


def run_onnx(path, inputs):
    session = open_onnx(path)
    return session.run(None, {x.name: inputs[x.name] for x in session.get_inputs()})


def export_case(case, scratch, **options):
    """As a user would, but checked on the case's own inputs. Gives the report too."""
    folder, path = scratch / "model", scratch / "model.onnx"
    caffe2torch.convert(*case.files(scratch), folder, **case.options())
    return path, write_export(folder, path, Request(inputs=case.inputs(), **options))


def assert_onnx_matches(case, path):
    found = run_onnx(path, case.inputs())
    case.assert_matches(dict(zip(case.info["blobs"], found, strict=True)))
