"""Protobuf's text format, read so that lines and unknown fields survive.

`text_format.Parse` either stops at a fork's field or silently drops it.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf import text_format

from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.reader import schema
from caffe2torch.reader.files import SourceFile
from caffe2torch.reader.legacy import V1_TYPES
from caffe2torch.reader.message import Message

MAX_BYTES = 64 << 20
MAX_DEPTH = 32
_CLOSERS = {"{": "}", "<": ">"}


def read_prototxt(file: SourceFile, message_name: str) -> Message:
    """Parse a text file as the schema's message of that name."""
    if len(file.data) > MAX_BYTES:
        raise ConversionError(
            f"{file} is larger than {MAX_BYTES >> 20} MiB, the limit for a prototxt."
        )
    root = Message(schema.descriptor(message_name), line=1)
    _Parser(file).fields(root, closer="", depth=0)
    return root


def decode(raw: bytes | memoryview) -> str:
    """Text from either kind of file. Bytes that are not UTF-8 become escapes."""
    return str(raw, "utf-8", "backslashreplace")


class _Parser:
    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self.line = 0
        self.tokens: Any = text_format.Tokenizer(self._lines())

    def _lines(self) -> Iterator[str]:
        # The tokenizer pulls a line only when it needs the next token.
        raw = io.BytesIO(self.file.data)
        for text in io.TextIOWrapper(raw, "utf-8-sig", "backslashreplace"):
            self.line += 1
            yield text

    def error(self, cause: str, line: int = 0) -> ConversionError:
        return ConversionError(f"{self.file}, line {line or self.line}: {cause}")

    def expected(self, what: str, hint: str = "") -> ConversionError:
        found = repr(self.tokens.token[:40]) if self.tokens.token else "the file's end"
        return self.error(f"expected {what}, found {found}.{hint}")

    def fields(self, message: Message, closer: str, depth: int) -> None:
        tokens = self.tokens
        while tokens.token != closer:
            name, line = tokens.token, self.line
            if not name:
                raise self.error(
                    f"this block is never closed. Add its {closer!r}.", message.line
                )
            if not name.isidentifier():
                raise self.expected("a field's name")
            tokens.NextToken()
            tokens.TryConsume(":")
            field = message.field(name)
            for value in self.values(name, field, depth):
                if field and message.has(name) and not schema.is_repeated(field):
                    earlier = message.entries[name][0]
                    if earlier.value != value:
                        raise self.error(
                            f"{name!r} is already set on line {earlier.line}. "
                            "Remove one of the two.",
                            line,
                        )
                message.add(name, value, line)
            if tokens.token in (",", ";"):
                tokens.NextToken()

    def values(self, name: str, field: Any, depth: int) -> Iterator[Any]:
        if not self.tokens.TryConsume("["):
            yield self.value(name, field, depth)
            return
        while not self.tokens.TryConsume("]"):
            yield self.value(name, field, depth)
            if not self.tokens.TryConsume(",") and self.tokens.token != "]":
                raise self.expected("',' or ']'")

    def value(self, name: str, field: Any, depth: int) -> Any:
        closer = _CLOSERS.get(self.tokens.token)
        if field and field.message_type and not closer:
            raise self.expected(f"'{{' after {name!r}")
        if not closer or (field and not field.message_type):
            return self.scalar(name, field)
        if depth == MAX_DEPTH:
            raise self.error(f"blocks nest more than {MAX_DEPTH} deep, the limit.")
        block = Message(field and field.message_type, self.line)
        self.tokens.NextToken()
        self.fields(block, closer, depth + 1)
        self.tokens.NextToken()
        return block

    def scalar(self, name: str, field: Any) -> Any:
        tokens = self.tokens
        if tokens.TryConsume("-"):  # C++ allows a space after the sign
            tokens.token = "-" + tokens.token
        if field is None:
            return self.untyped(name)
        if field.enum_type:
            return self.enum(name, field.enum_type)
        if field.cpp_type == field.CPPTYPE_STRING:
            what, consume = "text in quotes", self.string
        elif field.type == field.TYPE_BOOL:
            what, consume = "true or false", tokens.ConsumeBool
        elif field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
            what, consume = "a number", tokens.ConsumeFloat
        elif field.type == field.TYPE_UINT32:
            what, consume = "a whole number, 0 or more", lambda: self.integer(0, 2**32)
        else:
            end = 2**63 if field.type == field.TYPE_INT64 else 2**31
            what, consume = "a whole number", lambda: self.integer(-end, end)
        with suppress(text_format.ParseError, ValueError):
            return consume()
        raise self.expected(f"{what} for {name!r}")

    def string(self) -> Any:
        return decode(self.tokens.ConsumeByteString())

    def integer(self, start: int, end: int) -> int:
        number: int = text_format.ParseInteger(self.tokens.token, True, True)
        if not start <= number < end:
            raise ValueError(number)
        self.tokens.NextToken()
        return number

    def enum(self, name: str, enum: Any) -> str:
        token = self.tokens.token
        value = enum.values_by_name.get(token)
        if token.isdecimal() and len(token) < 10:
            value = enum.values_by_number.get(int(token))
        if value is None and enum is V1_TYPES and token.isidentifier():
            self.tokens.NextToken()
            return str(token)  # some fork's: reported with the other unknown types
        if value is None:
            known = list(enum.values_by_name)
            hint = did_you_mean(token.strip("\"'"), known)
            raise self.expected(
                f"a value of {name!r}", hint or f" It takes {', '.join(known)}."
            )
        self.tokens.NextToken()
        return str(value.name)

    def untyped(self, name: str) -> Any:
        """The value of a field outside the schema, typed by its spelling."""
        tokens = self.tokens
        for consume in (
            self.string,
            tokens.ConsumeInteger,
            tokens.ConsumeFloat,
            tokens.ConsumeBool,
            tokens.ConsumeIdentifier,
        ):
            with suppress(text_format.ParseError, ValueError):
                return consume()
        raise self.expected(f"a value for {name!r}")
