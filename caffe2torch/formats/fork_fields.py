"""Adds the fields that forks declare to stock Caffe's schema.

A `.fields` file names a message, new or not, and then lists its fields, indented:

    InterpParameter
      int32 zoom_factor = 1
      repeated float scale
      NEAREST|LINEAR mode
      ignored bool verbose
      bool fast  # refused: it rounds the weights. Remove it

`ignored` marks a field that never changes a value. A comment gives the reason why a
field of a net or layer is refused. Two forks may declare one field alike, and the names
of an enum add up.
"""

import re
from collections.abc import Iterable
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

# Forks reuse each other's numbers, so their fields are read from text alone.
FIRST_FORK_NUMBER = 2000

_LINE = re.compile(
    r"^(\w+)$|^ +(ignored )?(repeated )?(\S+) (\w+)(?: = (\S+))?"
    r"(?:  # refused: (.+))?$",
    re.MULTILINE,
)


def add_fork_fields(
    file: Any, texts: Iterable[str]
) -> tuple[frozenset[str], dict[str, str]]:
    """Extend a FileDescriptorProto.

    Returns the ignored fields and the reasons for refusing others, by "Message.field".
    """
    messages, ignored = {message.name: message for message in file.message_type}, set()
    refused = {}
    for text in texts:
        for head, is_ignored, repeated, kind, name, default, why in _LINE.findall(text):
            if head:
                message = messages.get(head) or file.message_type.add(name=head)
                messages[head] = message
                continue
            field = _field(message, name, kind)
            field.label = Field.LABEL_REPEATED if repeated else Field.LABEL_OPTIONAL
            if default:
                field.default_value = default
            if why:
                refused[f"{message.name}.{name}"] = why
            if is_ignored:
                ignored.add(f"{message.name}.{name}")
    old = messages["V1LayerParameter"]  # forks gave it the blocks of later layers too
    for block in messages["LayerParameter"].field:
        if block.name.endswith("_param") or block.number >= FIRST_FORK_NUMBER:
            twin = _named(old, block.name)
            twin.MergeFrom(Field(type=block.type, label=block.label))
            if block.type_name:
                twin.type_name = block.type_name
    return frozenset(ignored), refused


def _named(message: Any, name: str) -> Any:
    found = next((field for field in message.field if field.name == name), None)
    return found or message.field.add(
        name=name, number=FIRST_FORK_NUMBER + len(message.field)
    )


def _field(message: Any, name: str, kind: str) -> Any:
    field = _named(message, name)
    if kind.islower() and "|" not in kind:
        wanted = Field.Type.Value(f"TYPE_{kind.upper()}")
        if field.HasField("type") and field.type != wanted:
            raise TypeError(f"{message.name}.{name} is declared with two types")
        field.type = wanted
    elif "|" in kind or kind.isupper():
        field.type = Field.TYPE_ENUM
        field.type_name = field.type_name or name.title().replace("_", "")
        _add_values(message, field.type_name.rpartition(".")[2], kind.split("|"))
    else:
        is_enum = kind in ("Engine", "Phase", "Precision")
        field.type = Field.TYPE_ENUM if is_enum else Field.TYPE_MESSAGE
        field.type_name = kind
    return field


def _add_values(message: Any, name: str, values: list[str]) -> None:
    """A new enum counts on from 0, or from `NAME=number`, since text may use those."""
    found = next((enum for enum in message.enum_type if enum.name == name), None)
    enum = found or message.enum_type.add(name=name)
    number = FIRST_FORK_NUMBER + len(enum.value) if found else 0
    for value, _, given in (text.partition("=") for text in values):
        if all(value != known.name for known in enum.value):
            number = enum.value.add(name=value, number=int(given or number)).number + 1
