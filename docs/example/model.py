"""MiniPspnetSaliency, converted from Caffe by caffe2torch.

Source files, with their SHA-256:
    deploy.prototxt 72b74a2959b536e3f1527096e0f3978a82eed12cdfec097993fbfb92b0fa80b8
    weights.caffemodel f5fe8e685c17ef705de2b62819bcb0804cfeda1ca92579993127a5bc470a32b9
"""

import warnings
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, load_model
from torch import Tensor, nn
from torch.nn import functional as F


def fx_leaf(layer: Any) -> Any:
    """Has `torch.fx` record a layer as one call, as it does torch's own."""
    forward = layer.forward

    @wraps(forward)
    def call(self: Any, *inputs: Any, **named: Any) -> Any:
        for x in inputs:
            tracer: Any = isinstance(x, torch.fx.Proxy) and x.tracer
            if tracer and (path := tracer.path_of_module(self)):
                return tracer.create_proxy("call_module", path, inputs, named)
        return forward(self, *inputs, **named)

    layer.forward = call
    return layer


class FrozenStatsNorm(nn.Module):
    """Batch norm that always uses its stored statistics, under `train()` too."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self, num_features: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(num_features)) if affine else None
        self.bias = nn.Parameter(torch.zeros(num_features)) if affine else None
        self.register_buffer("running_mean", torch.zeros(num_features))
        self.register_buffer("running_var", torch.ones(num_features))

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)


@fx_leaf
class FrozenBatchNorm(FrozenStatsNorm):
    """Its weight and bias do not learn either."""

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        super().__init__(num_features, eps)
        self.requires_grad_(False)


@fx_leaf
class ExpectInputSize(nn.Module):
    """Stops an input whose size the net's fixed maps would not fit."""

    def __init__(self, least: tuple[int, ...], most: tuple[int, ...]) -> None:
        super().__init__()
        self.least, self.most = least, most

    def forward(self, x: Tensor) -> Tensor:
        sides = zip(self.least, x.shape[2:], self.most, strict=True)
        if not all(least <= side <= most for least, side, most in sides):
            raise ValueError(
                f"This net fixes its input size between {self.least} and {self.most}, "
                f"so it cannot take {tuple(x.shape[2:])}. Resize the input, or convert "
                "with --any-size to free a pooling pyramid."
            )
        return x


@fx_leaf
class Interp(nn.Module):
    """Bilinear resize with aligned corners: n becomes (n - 1) // shrink * zoom + 1."""

    def __init__(self, zoom: int = 1, shrink: int = 1) -> None:
        super().__init__()
        self.zoom, self.shrink = zoom, shrink

    def forward(self, x: Tensor) -> Tensor:
        size = [(n - 1) // self.shrink * self.zoom + 1 for n in x.shape[2:]]
        return F.interpolate(x, size, mode="bilinear", align_corners=True)


def load_fitting(model: nn.Module, path: str) -> None:
    """Load the tensors whose key and shape fit the model, and name the others."""
    saved, own = load_file(path), model.state_dict(keep_vars=True)
    fits = {k: x for k, x in saved.items() if k in own and own[k].shape == x.shape}
    model.load_state_dict(fits, strict=False)
    loaded = {id(own[key]) for key in fits}  # a shared tensor is saved only once
    left = [key for key, x in own.items() if id(x) not in loaded and x.dim()]
    if left or len(fits) < len(saved):
        unused = sorted(saved.keys() - fits.keys())
        warnings.warn(f"Not loaded: {left}. Saved, but unused: {unused}.", stacklevel=3)


class ConvNormReLU(nn.Sequential):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            in_channels,
            out_channels,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            bias=False,
        )
        self.norm = FrozenBatchNorm(out_channels)
        self.relu = nn.ReLU(inplace=True)


class ConvNorm(nn.Sequential):
    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel_size=1, stride=stride, bias=False
        )
        self.norm = FrozenBatchNorm(out_channels)


class ProjectionBottleneck(nn.Module):
    """A residual block that transforms its shortcut."""

    def __init__(
        self,
        in_channels: int,
        mid_channels: int,
        out_channels: int,
        stride: int = 1,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        self.conv1x1_reduce = ConvNormReLU(in_channels, mid_channels, kernel_size=1)
        self.conv3x3 = ConvNormReLU(
            mid_channels,
            mid_channels,
            kernel_size=3,
            stride=stride,
            padding=dilation,
            dilation=dilation,
        )
        self.conv1x1_increase = ConvNorm(mid_channels, out_channels)
        self.conv1x1_proj = ConvNorm(in_channels, out_channels, stride=stride)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        out = self.conv1x1_reduce(x)
        out = self.conv3x3(out)
        out = self.conv1x1_increase(out)
        output: Tensor = self.relu(self.conv1x1_proj(x) + out)
        return output


class Bottleneck(nn.Module):
    """A residual block with an identity shortcut."""

    def __init__(self, channels: int, mid_channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv1x1_reduce = ConvNormReLU(channels, mid_channels, kernel_size=1)
        self.conv3x3 = ConvNormReLU(
            mid_channels,
            mid_channels,
            kernel_size=3,
            padding=dilation,
            dilation=dilation,
        )
        self.conv1x1_increase = ConvNorm(mid_channels, channels)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        out = self.conv1x1_reduce(x)
        out = self.conv3x3(out)
        out = self.conv1x1_increase(out)
        output: Tensor = self.relu(x + out)
        return output


class PyramidLevel(nn.Sequential):
    """Pools into bins, transforms them, and resizes back."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.pool = nn.AvgPool2d(kernel_size=kernel_size, ceil_mode=True)
        self.conv = ConvNormReLU(in_channels, out_channels, kernel_size=1)
        self.resize = nn.Upsample(size=13, mode="bilinear", align_corners=True)


class PyramidPooling(nn.Module):
    """Joins a map with its context at several scales."""

    def __init__(self, in_channels: int, mid_channels: int) -> None:
        super().__init__()
        self.pool1 = PyramidLevel(in_channels, mid_channels, kernel_size=13)
        self.pool2 = PyramidLevel(in_channels, mid_channels, kernel_size=7)
        self.pool3 = PyramidLevel(in_channels, mid_channels, kernel_size=5)
        self.pool5 = PyramidLevel(in_channels, mid_channels, kernel_size=3)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(
            [x, self.pool5(x), self.pool3(x), self.pool2(x), self.pool1(x)], dim=1
        )


class MiniPspnetSaliency(nn.Module):
    """Computes what Caffe computes in the test phase.

    Inputs, at their declared size:
        data: (N, 3, 97, 97)

    Output:
        prob: (N, 2, 97, 97), probabilities

    On recent GPUs PyTorch convolves in TF32, which keeps about three digits. For
    Caffe's float32, set `torch.backends.cudnn.allow_tf32 = False`.
    """

    input_names = ("data",)
    output_names = ("prob",)

    def __init__(self) -> None:
        super().__init__()
        self.check_data = ExpectInputSize(least=(95, 95), most=(102, 102))
        self.conv1 = nn.Sequential(
            ConvNormReLU(3, 8, kernel_size=3, stride=2, padding=1),
            ConvNormReLU(8, 8, kernel_size=3, padding=1),
        )
        self.pool1_3x3_s2 = nn.MaxPool2d(
            kernel_size=3, stride=2, padding=1, ceil_mode=True
        )
        self.conv2 = nn.Sequential(
            ProjectionBottleneck(8, 8, 24, stride=2),
            Bottleneck(24, 8),
        )
        self.conv3 = nn.Sequential(
            ProjectionBottleneck(24, 12, 32, dilation=2),
            *(Bottleneck(32, 12, dilation=2) for _ in range(2)),
        )
        self.conv4 = nn.Sequential(
            ProjectionBottleneck(32, 16, 48, dilation=4),
            *(Bottleneck(48, 16, dilation=4) for _ in range(2)),
        )
        self.conv4_3_concat = PyramidPooling(48, 12)
        self.conv5 = ConvNormReLU(96, 24, kernel_size=3, padding=1)
        self.conv5_dropout = nn.Dropout(p=0.1)
        self.conv6 = nn.Conv2d(24, 2, kernel_size=1)
        self.conv6_interp = Interp(zoom=8)
        self.prob = nn.Softmax(dim=1)

    def forward(self, data: Tensor) -> Tensor:
        data = self.check_data(data)
        x = self.conv1(data)
        x = self.pool1_3x3_s2(x)
        x = self.conv2(x)
        x = self.conv3(x)
        x = self.conv4(x)
        x = self.conv4_3_concat(x)
        x = self.conv5(x)
        x = self.conv5_dropout(x)
        x = self.conv6(x)
        x = self.conv6_interp(x)
        output: Tensor = self.prob(x)
        return output


def load(
    weights: str | Path | None = None,
    device: str | torch.device = "cpu",
    model: MiniPspnetSaliency | None = None,
) -> MiniPspnetSaliency:
    """The model in eval mode, with the weights beside this file or those given.

    Pass a `model` that you have changed to load all that still fits it.
    """
    path = str(weights or Path(__file__).with_name("weights.safetensors"))
    if model is None:
        model = MiniPspnetSaliency()
        load_model(model, path)
    else:
        load_fitting(model, path)
    return model.to(device).eval()
