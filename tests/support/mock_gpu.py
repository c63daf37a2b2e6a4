"""A stand-in for CUDA, which computes on the CPU but keeps CUDA's rules of placement.

Unlike meta and fake tensors it has values, so detectors and whole commands run on it.
It finds a tensor on the wrong device, and says nothing about CUDA's own kernels.
"""

import threading
from contextlib import contextmanager

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda:0")
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}
MAY_MIX |= {"view_as", "reshape_as", "expand_as", "backward", "grad"}
PRODUCTS = {"matmul", "__matmul__", "mm", "mv", "bmm", "einsum", "conv2d"}


def _tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor)]


def _is_on_gpu(x):
    return getattr(x.untyped_storage(), "is_on_gpu", False)


def _placed(result, on_gpu):
    for x in _tensors(result) if on_gpu else ():
        x.untyped_storage().is_on_gpu = True
    return result


def _moved(x, on_gpu):
    return x if _is_on_gpu(x) == on_gpu else _placed(x.clone(), on_gpu)


def _check_operands(name, given):
    """A scalar may be on the CPU, unless it is written to or stacked."""
    is_in_place = name.endswith("_") and not name.endswith("__")
    strict = given if name == "stack" else given[:is_in_place]
    if not all(map(_is_on_gpu, [*strict, *(x for x in given if x.dim())])):
        raise RuntimeError(f"{name} found two devices, cuda:0 and cpu")
    if name in PRODUCTS and not given[0].is_floating_point():
        raise RuntimeError(f"{name} is not implemented for integers on CUDA")


def _refuse_backward(_):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


class Placement(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        given = _tensors((args, kwargs))
        on_gpu = any(map(_is_on_gpu, given))
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
            if on_gpu and name in ("device", "is_cuda", "is_cpu"):
                return {"device": GPU, "is_cuda": True, "is_cpu": False}[name]
        if name in ("cpu", "cuda"):
            return _moved(args[0], name == "cuda")
        if name == "to":
            copy = kwargs.pop("copy", False)
            device, dtype, _, layout = torch._C._nn._parse_to(*args[1:], **kwargs)
            if len(given) > 1:
                on_gpu = _is_on_gpu(given[1])
            elif device:
                on_gpu = device.type == "cuda"
            x = _moved(args[0], on_gpu)
            layout = layout or torch.preserve_format
            x = x.to(dtype or x.dtype, copy=copy, memory_format=layout)
            return _placed(x, on_gpu)
        if on_gpu and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if kwargs.get("device") is not None:
            if on_gpu := torch.device(kwargs["device"]).type == "cuda":
                kwargs["device"] = "cpu"
            result = func(*args, **kwargs)
            is_given = any(result is x for x in given)
            return _moved(result, on_gpu) if is_given else _placed(result, on_gpu)
        if name in MAY_MIX:
            result = func(*args, **kwargs)
            return _placed(result, on_gpu) if name == "grad" else result
        if name in ("__getitem__", "__setitem__") and _is_on_gpu(args[0]):
            given = _tensors(args[2:])  # its indices may be on the CPU
        if not on_gpu:
            return func(*args, **kwargs)
        _check_operands(name, given)
        result = _placed(func(*args, **kwargs), True)
        if name == "lstm" and not args[6] and result[0].requires_grad:
            result[0].register_hook(_refuse_backward)
        return result


@contextmanager
def mock_gpu():
    run = threading.Thread.run

    def run_with_placement(thread):
        with Placement():
            run(thread)

    with pytest.MonkeyPatch.context() as patch, Placement():
        patch.setattr(threading.Thread, "run", run_with_placement)
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        for name in ("set_device", "synchronize", "is_current_stream_capturing"):
            patch.setattr(torch.cuda, name, lambda *_: None)
        yield
