"""The schema: stock Caffe's, compiled, with the fields that the forks declare.

It ships as a descriptor set and loads into a private pool. Generated `_pb2.py` stubs
would tie users to one protobuf release, and collide with any other Caffe schema in
the process.
"""

from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from caffe2torch.formats.fork_fields import add_fork_fields

DESCRIPTOR_SET = Path(__file__).with_name("schema.binpb")
_FORKS = sorted(Path(__file__).parents[1].glob("forks/*.fields"))

_FILE = descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTOR_SET.read_bytes()).file[0]
IGNORED_FIELDS, _REFUSED = add_fork_fields(
    _FILE, (path.read_text("utf-8") for path in _FORKS)
)
_CLASSES = message_factory.GetMessages([_FILE])


def message_class(name: str) -> Any:
    """The protobuf class of a message, such as "NetParameter"."""
    return _CLASSES[f"{_FILE.package}.{name}"]


def descriptor(name: str) -> Any:
    return message_class(name).DESCRIPTOR


def refusal(descriptor: Any, name: str) -> str | None:
    """Why a field cannot be converted, in words that continue "... sets"."""
    why = descriptor and _REFUSED.get(f"{descriptor.name}.{name}")
    return f"{name!r}, which is not supported: {why}." if why else None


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
