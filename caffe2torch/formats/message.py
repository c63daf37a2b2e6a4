"""A parsed text message that remembers its lines, and which fields have been read."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from caffe2torch.formats.schema import fields_by_name, is_repeated


class Entry(NamedTuple):
    value: Any
    line: int


class Message:
    """Fields read as attributes, with the schema's defaults: `pooling.stride`.

    Enum values are their names, and repeated fields are lists. Fields outside the
    schema are kept too: read them with `get` or `all`.
    """

    __slots__ = ("_fields", "_read", "descriptor", "entries", "line")

    def __init__(self, descriptor: Any, line: int = 0) -> None:
        self.descriptor = descriptor  # None for a block that the schema lacks
        self.line = line
        self.entries: dict[str, list[Entry]] = {}
        self._fields = fields_by_name(descriptor)
        self._read: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        field = None if name.startswith("_") else self._fields.get(name)
        if field is None:
            raise AttributeError(name)
        values = self.all(name)
        if is_repeated(field):
            return values
        if values:
            return values[-1]
        if field.message_type:
            return Message(field.message_type, self.line)
        if field.enum_type:
            return field.enum_type.values_by_number[field.default_value].name
        if field.type == field.TYPE_FLOAT:  # 0.9, where float32 gives 0.89999998
            return float(f"{field.default_value:.7g}")
        return field.default_value

    def field(self, name: str) -> Any:
        """The schema's description of a field, or None."""
        return self._fields.get(name)

    def has(self, name: str) -> bool:
        """Whether the file sets a field. This does not count as reading it."""
        return name in self.entries

    def all(self, name: str) -> list[Any]:
        """Every value that the file gives a field."""
        self._read.add(name)
        entries = self.entries.get(name)
        return [entry.value for entry in entries] if entries else []

    def get(self, name: str, default: Any = None) -> Any:
        """The value that the file gives a field; else `default`, not the schema's."""
        values = self.all(name)
        return values[-1] if values else default

    def add(self, name: str, value: Any, line: int = 0) -> None:
        self.entries.setdefault(name, []).append(Entry(value, line or self.line))

    def ignore(self, *names: str, unknown_too: bool = False) -> None:
        """Declare that these fields, and all inside them, do not affect the result."""
        for name in names:
            for value in self.all(name):
                if isinstance(value, Message):
                    inner = (n for n in value.entries if unknown_too or value.field(n))
                    value.ignore(*inner, unknown_too=unknown_too)

    def block(self, name: str) -> "Message":
        """The block that a field holds, added if the file has none."""
        if not self.has(name):
            self.add(name, Message(self.field(name).message_type, self.line))
        block: Message = self.entries[name][-1].value
        return block

    def copy(self) -> "Message":
        """A deep copy. Parsed files are shared, so every edit is made to one."""
        twin = Message(self.descriptor, self.line)
        for name, entries in self.entries.items():
            twin.entries[name] = [
                Entry(value.copy() if isinstance(value, Message) else value, line)
                for value, line in entries
            ]
        return twin

    def forget_reads(self) -> None:
        self._read.clear()
        for entries in self.entries.values():
            for value, _ in entries:
                if isinstance(value, Message):
                    value.forget_reads()

    def unknown_fields(self) -> Iterator[tuple["Message", str]]:
        """Each field that the schema lacks, with the known message that holds it."""
        for name, entries in self.entries.items():
            if not self.field(name):
                yield self, name
            elif isinstance(entries[0].value, Message):
                for value, _ in entries:
                    yield from value.unknown_fields()

    def unread(self) -> Iterator[tuple["Message", str]]:
        """Each field that is set and was never read, with the message that holds it."""
        for name, entries in self.entries.items():
            if name not in self._read:
                yield self, name
                continue
            for value, _ in entries:
                if isinstance(value, Message):
                    yield from value.unread()
