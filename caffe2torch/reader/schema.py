"""The compiled schema.

It ships as a descriptor set and loads into a private pool. Generated `_pb2.py` stubs
would tie users to one protobuf release, and collide with any other Caffe schema in
the process.
"""

from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

DESCRIPTOR_SET = Path(__file__).with_name("schema.binpb")
FIRST_FORK_NUMBER = 2000

_FILE = descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTOR_SET.read_bytes()).file[0]
_CLASSES = message_factory.GetMessages([_FILE])


def message_class(name: str) -> Any:
    """The protobuf class of a message, such as "NetParameter"."""
    return _CLASSES[f"{_FILE.package}.{name}"]


def descriptor(name: str) -> Any:
    return message_class(name).DESCRIPTOR


@cache
def fields_by_name(descriptor: Any) -> dict[str, Any]:
    """A plain dict, since protobuf wraps a field anew on every look-up."""
    return dict(descriptor.fields_by_name) if descriptor else {}


@cache
def is_repeated(field: Any) -> bool:
    # Works in every protobuf release, unlike `label` and `is_repeated`.
    return isinstance(field.default_value, list)


def integers(field: Any) -> range:
    """The whole numbers that a field can hold."""
    if field.type == field.TYPE_UINT32:
        return range(2**32)
    end = 2**63 if field.type == field.TYPE_INT64 else 2**31
    return range(-end, end)
