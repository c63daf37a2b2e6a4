"""pycaffe's names."""

from typing import Any

from caffe2torch.compat.caffe import io, proto
from caffe2torch.compat.caffe.classifier import Classifier
from caffe2torch.compat.caffe.net import Net
from caffe2torch.compat.caffe.net_spec import NetSpec, layers, params, to_proto
from caffe2torch.compat.caffe.process import (
    Timer,
    has_nccl,
    init_log,
    layer_type_list,
    log,
    set_device,
    set_mode_cpu,
    set_mode_gpu,
    set_multiprocess,
    set_random_seed,
    set_solver_count,
    set_solver_rank,
    solver_count,
    solver_rank,
)
from caffe2torch.compat.caffe.solvers import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    get_solver,
)
from caffe2torch.compat.engine.steps import Layer

__version__ = "1.0.0"
TRAIN, TEST = 0, 1

_NOT_OFFERED = {
    "NCCL": "For several GPUs, run `caffe2torch train` under torchrun.",
    "draw": "`caffe2torch inspect` lists a net's layers.",
    "Detector": "Crop the windows in the script, and pass them to `Net.forward_all`.",
}


def __getattr__(name: str) -> Any:
    if name in _NOT_OFFERED:
        raise AttributeError(f"caffe2torch has no caffe.{name}. {_NOT_OFFERED[name]}")
    raise AttributeError(f"module 'caffe' has no attribute {name!r}")


__all__ = [
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Classifier",
    "Layer",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "RMSPropSolver",
    "SGDSolver",
    "Timer",
    "get_solver",
    "has_nccl",
    "init_log",
    "io",
    "layer_type_list",
    "layers",
    "log",
    "params",
    "proto",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_multiprocess",
    "set_random_seed",
    "set_solver_count",
    "set_solver_rank",
    "solver_count",
    "solver_rank",
    "to_proto",
]
