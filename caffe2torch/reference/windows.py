"""Sliding-window fields."""

from caffe2torch.reader.message import Message


def spatial(fields: Message, name: str, axes: int, default: int = 0) -> list[int]:
    """A field such as `kernel_size` or `stride`, for each spatial axis."""
    stem = name.removesuffix("_size")
    if fields.has(f"{stem}_h") or fields.has(f"{stem}_w"):
        return [fields.get(f"{stem}_h", 0), fields.get(f"{stem}_w", 0)]
    values = fields.all(name) or [default]
    return values if len(values) == axes else values * axes


def clip_fields(fields: Message) -> tuple[list[int], list[int]]:
    """The kernel and stride of C3D's layers: time, height and width."""
    kernel = [fields.kernel_depth, fields.kernel_size, fields.kernel_size]
    return kernel, [fields.temporal_stride, fields.stride, fields.stride]
