"""Protobuf's text format, read so that lines and unknown fields survive.

`text_format.Parse` either stops at a fork's field or silently drops it.
"""

import re
from collections.abc import Iterator
from typing import Any

from google.protobuf import text_format

from caffe2torch.errors import ConversionError, did_you_mean, if_misspelt
from caffe2torch.formats import schema
from caffe2torch.formats.escapes import unescaped
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.legacy import V1_TYPES, modern_type
from caffe2torch.formats.message import Entry, Message
from caffe2torch.formats.recognition import recognise, wrong_file
from caffe2torch.formats.templates import PLACEHOLDER, Defines, filled, placeholders

MAX_BYTES = 32 << 20
MAX_DEPTH = 32
MAX_VALUES = 1_000_000

_CLOSERS = {"{": "}", "<": ">"}
_QUOTES = ('"', "'")
_TOKEN = re.compile(
    r"""[\w.+-]+ | \r\n? | \n | \#[^\r\n]*
    | "[^"\\\r\n]*(?:\\.[^"\\\r\n]*){0,65536}"?
    | '[^'\\\r\n]*(?:\\.[^'\\\r\n]*){0,65536}'?
    | \S""",
    re.VERBOSE,
)


def read_prototxt(
    file: SourceFile, message_name: str | None, defines: Defines | None = None
) -> Message:
    """Parse a text file as the schema's message of that name, or without a schema."""
    if not (kind := recognise(file)).is_text:
        raise wrong_file(file, kind, "the prototxt")
    if len(file.data) > MAX_BYTES:
        raise ConversionError(
            f"{file} is larger than {MAX_BYTES >> 20} MiB, the limit for a prototxt. "
            "Keep weights in a caffemodel."
        )
    root = Message(message_name and schema.descriptor(message_name), line=1)
    _Parser(file, defines or {}).fields(root, closer="", depth=0)
    return root


def decode(raw: bytes | memoryview) -> str:
    """Text from either kind of file. Bytes that are not UTF-8 become escapes."""
    return str(raw, "utf-8", "backslashreplace")


class _Parser:
    def __init__(self, file: SourceFile, defines: Defines) -> None:
        self.file = file
        self.text = filled(str(file.data, "utf-8-sig", "backslashreplace"), defines)
        self.matches = _TOKEN.finditer(self.text)
        self.token, self.line, self.start, self.values_read = "", 1, 0, 0
        if len(self.text) > MAX_VALUES:  # a quick count, to refuse before parsing
            bare = re.sub(r"""#.*|"[^"\n]*"|'[^'\n]*'""", "", self.text)
            self.check_count(max(map(bare.count, "{:,")))
        self.advance()

    def check_count(self, values: int) -> None:
        if values > MAX_VALUES:
            raise ConversionError(
                f"{self.file} sets more than {MAX_VALUES:,} values, the limit for a "
                "prototxt. Keep weights in a caffemodel."
            )

    def advance(self) -> None:
        for match in self.matches:
            token = match[0]
            if token[0] in "\r\n":
                self.line += 1
            elif token[0] != "#":
                self.token, self.start = token, match.start()
                return
        self.token, self.start = "", len(self.text)

    def skip(self, token: str) -> bool:
        if found := self.token == token:
            self.advance()
        return found

    def error(self, cause: str, line: int = 0) -> ConversionError:
        return ConversionError(f"{self.file.at(line or self.line)}: {cause}")

    def expected(self, what: str, hint: str = "") -> ConversionError:
        # A placeholder in braces is only noticed at its end.
        near = PLACEHOLDER.finditer(self.text, max(self.start - 80, 0), self.start + 80)
        for match in near:
            if match.start() <= self.start < match.end():
                return self.unfilled(match)
        found = repr(self.token[:40]) if self.token else "the file's end"
        return self.error(f"expected {what}, found {found}.{hint}")

    def unfilled(self, match: re.Match[str]) -> ConversionError:
        remedy = "Replace each with its value, as the model's own scripts do."
        if match.lastindex:
            missing = ", ".join(placeholders(self.text)[:50])
            remedy = f"Give --define NAME=VALUE for each of these: {missing}."
        return self.error(
            f"{match[0]} is a placeholder, so this file is a template. {remedy}"
        )

    def fields(self, message: Message, closer: str, depth: int) -> None:
        while self.token != closer:
            name, line = self.token, self.line
            if not name:
                raise self.error(
                    f"this block is never closed. Add its {closer!r}.", message.line
                )
            if not name.isidentifier():
                stray = " It closes nothing: remove it, or add its opening brace."
                raise self.expected("a field's name", stray if name == "}" else "")
            self.advance()
            self.skip(":")
            field = message.field(name)
            if (
                not field
                and message.descriptor is schema.descriptor("NetParameter")
                and not depth
            ):
                raise self.error(_not_of_a_net(name, self.text), line)
            for value in self.values(name, field, depth):
                if field and message.has(name) and not schema.is_repeated(field):
                    earlier = message.entries[name][0]
                    if earlier.value != value:
                        raise self.error(_set_twice(name, earlier), line)
                message.add(name, value, line)
            if self.token in (",", ";"):
                self.advance()

    def values(self, name: str, field: Any, depth: int) -> Iterator[Any]:
        if not self.skip("["):
            yield self.value(name, field, depth)
            return
        while not self.skip("]"):
            yield self.value(name, field, depth)
            if not self.skip(",") and self.token != "]":
                raise self.expected("',' or ']'")

    def value(self, name: str, field: Any, depth: int) -> Any:
        self.values_read += 1
        self.check_count(self.values_read)
        closer = _CLOSERS.get(self.token)
        message_type = field and field.message_type
        if message_type and not closer:
            raise self.expected(f"'{{' after {name!r}")
        if not closer or (field and not message_type):
            return self.scalar(name, field)
        if depth == MAX_DEPTH:
            raise self.error(
                f"blocks nest more than {MAX_DEPTH} deep, the limit. Check the braces."
            )
        block = Message(message_type, self.line)
        self.advance()
        self.fields(block, closer, depth + 1)
        self.advance()
        return block

    def scalar(self, name: str, field: Any) -> Any:
        is_text = field is None or field.cpp_type == field.CPPTYPE_STRING
        if is_text and self.token.startswith(_QUOTES):
            return self.string()
        if self.skip("-"):  # C++ allows a space after the sign
            self.token = "-" + self.token
        try:
            value = _untyped(self.token) if field is None else _typed(self.token, field)
        except ValueError:
            what, hint = _expectation(self.token, field)
            raise self.expected(f"{what} for {name!r}", hint) from None
        self.advance()
        return value

    def string(self) -> str:
        parts = []
        while (token := self.token).startswith(_QUOTES):
            body = token[1:-1]
            escapes_its_end = (len(body) - len(body.rstrip("\\"))) % 2
            if len(token) < 2 or token[-1] != token[0] or escapes_its_end:
                raise self.error("this text is never closed. Add its closing quote.")
            parts.append(unescaped(body))
            self.advance()
        return decode(b"".join(parts))


def _not_of_a_net(name: str, text: str) -> str:
    cause = f"a net has no field {name!r}."
    if name in schema.descriptor("LayerParameter").fields_by_name:
        return f"{cause} It belongs inside a layer: check the braces before it."
    if hint := if_misspelt(name, schema.descriptor("NetParameter").fields_by_name):
        return cause + hint
    if re.search(r"\blayers?\s*[:{<]", text):
        return (
            f"the net sets the unknown field {name!r}. A fork's field may change what "
            "the net computes: look it up in that fork's caffe.proto."
        )
    return f"{cause} The file has no `layer` either, so it is no prototxt of a net."


def _set_twice(name: str, earlier: Entry) -> str:
    cause = f"{name!r} is already set on line {earlier.line}, and takes only one value."
    if type(earlier.value) in (int, float):
        return f"{cause} A fork that takes a list there computes another layer."
    return f"{cause} Keep the one that is meant."


def _typed(token: str, field: Any) -> Any:
    if enum := field.enum_type:
        if (
            token.isdecimal()
            and len(token) < 10
            and int(token) in enum.values_by_number
        ):
            return enum.values_by_number[int(token)].name
        # Some fork's V1 type is reported later, with the other unknown types.
        if token in enum.values_by_name or (enum is V1_TYPES and token.isidentifier()):
            return token
    elif field.type == field.TYPE_BOOL:
        return text_format.ParseBool(token)
    elif field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return text_format.ParseFloat(token.lower())
    elif field.cpp_type != field.CPPTYPE_STRING:
        number = text_format.ParseInteger(token, True, True)
        if number in schema.integers(field):
            return number
    raise ValueError(token)


def _untyped(token: str) -> Any:
    """The value of a field outside the schema, typed by its spelling."""
    if token.isidentifier() and token.lower() not in ("inf", "nan"):
        return {"true": True, "false": False}.get(token.lower(), token)
    try:
        return text_format.ParseInteger(token, True, True)
    except ValueError:
        return text_format.ParseFloat(token.lower())


def _expectation(token: str, field: Any) -> tuple[str, str]:
    """What a field takes, and a hint at what was meant by the token."""
    bare = token.strip("\"'")
    if field is None:
        return "a value", ""
    if field.enum_type is V1_TYPES:
        return "a bare name", " Types in quotes belong to `layer`, not to `layers`."
    if field.enum_type:
        known = list(field.enum_type.values_by_name)
        if bare in known:
            return "a bare name", " Remove the quotes."
        return "a name", did_you_mean(bare, known) or f" It takes {', '.join(known)}."
    if field.cpp_type == field.CPPTYPE_STRING:
        meant = modern_type(token) if token in V1_TYPES.values_by_name else token
        if field.name == "param" and token in _CLOSERS:
            return "text in quotes", (
                " `param { }` belongs to `layer`. The old `layers` has `blobs_lr` and "
                "`weight_decay` in its place."
            )
        return "text in quotes", f' Did you mean "{meant}"?' * token.isidentifier()
    if field.type == field.TYPE_BOOL:
        return "true or false", ""
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return "a number", ""
    limits = schema.integers(field)
    if token.lstrip("-").isdecimal():
        return f"a number within the limits of {limits[0]} and {limits[-1]}", ""
    return "a whole number", ""
