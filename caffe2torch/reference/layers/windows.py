"""Sliding-window fields."""

from caffe2torch.reference.context import Message


def spatial(fields: Message, name: str, axes: int, default: int = 0) -> list[int]:
    """A field such as `kernel_size` or `stride`, for each spatial axis."""
    stem = name.removesuffix("_size")
    if fields.has(f"{stem}_h") or fields.has(f"{stem}_w"):
        return [fields.get(f"{stem}_h", 0), fields.get(f"{stem}_w", 0)]
    values = fields.all(name) or [default]
    return values if len(values) == axes else values * axes
