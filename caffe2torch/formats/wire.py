"""Protobuf's wire format, walked without copying or a schema."""

from collections.abc import Iterator

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5


class WireError(Exception):
    """The bytes are not a protobuf message."""


class Truncated(WireError):
    """A field runs past the end of its message."""


def varint(data: memoryview, at: int = 0) -> tuple[int, int]:
    """The number that starts at `at`, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(data):
            raise Truncated
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise WireError


def varints(data: memoryview) -> Iterator[int]:
    at = 0
    while at < len(data):
        value, at = varint(data, at)
        yield value


def field_at(data: memoryview, at: int) -> tuple[int, int, int, int]:
    """The number and wire type of the field at `at`, and where its value lies."""
    tag, start = varint(data, at)
    number, kind = tag >> 3, tag & 7
    if number and kind == SIZED:
        size, start = varint(data, start)
        end = start + size
    elif number and kind == VARINT:
        end = varint(data, start)[1]
    elif number and kind in (FIXED32, FIXED64):
        end = start + (4 if kind == FIXED32 else 8)
    else:
        raise WireError
    if end > len(data):
        raise Truncated
    return number, kind, start, end


def fields(data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """The number, wire type and bytes of each field in a message."""
    at = 0
    while at < len(data):
        number, kind, start, at = field_at(data, at)
        yield number, kind, data[start:at]
