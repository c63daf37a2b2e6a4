"""FlowNet 2's layers that resize a map, or prepare an input."""

from collections.abc import Callable

import numpy as np

from caffe2torch.reference.context import Array, Context, computes


def _triangle(t: Array) -> Array:
    y: Array = np.maximum(0, 1 - abs(t))
    return y


def _keys(t: Array) -> Array:
    t = abs(t)
    near, far = np.polyval([1.5, -2.5, 0, 1], t), np.polyval([-0.5, 2.5, -4, 2], t)
    return np.select([t <= 1, t < 2], [near, far])


def _taps(
    points: Array, size: int, scale: float = 1, f: Callable[[Array], Array] = _triangle
) -> Array:
    """Each pixel's weight (columns) at each point (rows)."""
    return f((points[:, None] - np.arange(size)) / scale)


def _range(count: int) -> Array:
    return np.arange(count, dtype=np.float32)


@computes("Resample")
def resample(layer: Context, x: Array, like: Array | None = None) -> Array:
    p = layer.fields.resample_param
    height, width = (p.height, p.width) if like is None else like.shape[2:]
    fy, fx = np.float32(x.shape[2] / height), np.float32(x.shape[3] / width)
    v, u = _range(height) * fy + fx / 2 - 0.5, _range(width) * fx + fy / 2 - 0.5
    if p.type == "NEAREST":
        rows, columns = (np.floor(t.astype(float) + 0.5).astype(int) for t in (v, u))
        return x[:, :, rows][..., columns]
    f = _keys if p.type == "CUBIC" else _triangle
    sy, sx = (float(fy), float(fx)) if p.antialias and max(fx, fy) > 1 else (1, 1)
    down, across = _taps(v, x.shape[2], sy, f), _taps(u, x.shape[3], sx, f)
    total = np.outer(down.sum(1), across.sum(1))
    return np.where(total == 0, 0, down @ x @ across.T / total)


@computes("Downsample")
def downsample(layer: Context, x: Array, like: Array | None = None) -> Array:
    p = layer.fields.downsample_param
    size = (p.top_height, p.top_width) if like is None else like.shape[2:]
    if size == x.shape[2:]:
        return x
    down, across = (
        _taps(np.linspace(0, old - 1, new), old, (old - 1) / (new - 1))
        for old, new in zip(x.shape[2:], size, strict=True)
    )
    missing = np.isnan(x)
    total, lost, kept = (
        down @ part @ across.T for part in (np.where(missing, 0, x), missing, ~missing)
    )
    return np.where(lost > kept / 2, np.nan, total / kept)


@computes("Accum")
def accum(layer: Context, *maps: Array) -> Array:
    p = layer.fields.accum_param
    size = np.max([x.shape[2:] for x in maps], 0)
    wish = np.array([p.top_height, p.top_width])
    if p.has("size_divisible_by"):
        wish = -(-size // p.size_divisible_by) * p.size_divisible_by
    if p.have_reference:
        maps, size = maps[:-1], maps[-1].shape[2:]
    elif (wish > size).all():
        size = wish
    parts = []
    for x in maps:
        down, across = (
            _taps(np.linspace(0, old - 1, new), old)
            for old, new in zip(x.shape[2:], size, strict=True)
        )
        parts.append(down @ x @ across.T)
    return np.concatenate(parts, 1)


@computes("DataAugmentation")
def data_augmentation(layer: Context, x: Array) -> Array:
    p = layer.fields.augmentation_param
    if p.has("crop_height") and p.has("crop_width"):
        down, across = (
            _taps((_range(new) + (old - new) / 2).clip(0, old - 1.05), old)
            for old, new in zip(x.shape[2:], (p.crop_height, p.crop_width), strict=True)
        )
        x = down @ x @ across.T
    mean = np.zeros(1)
    if p.recompute_mean:
        mean = layer.blobs[1 if p.mean_per_pixel else 2]
        if mean.shape[-2:] != x.shape[2:]:
            mean = mean.reshape(x.shape[1], 1, -1).mean(2, keepdims=True)
    elif len(p.mean) == 3 and not p.mean_per_pixel:
        mean = np.reshape(p.mean, (3, 1, 1))
    y: Array = x - mean
    return y
