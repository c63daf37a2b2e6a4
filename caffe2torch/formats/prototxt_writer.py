"""A parsed message as prototxt."""

from collections.abc import Iterator

from google.protobuf import text_encoding

from caffe2torch.formats.message import Message


def prototxt_lines(message: Message) -> Iterator[str]:
    for name, entries in message.entries.items():
        field = message.field(name)
        for value, _ in entries if name.isidentifier() else ():
            if isinstance(value, Message):
                yield f"{name} {{"
                yield from (f"  {line}" for line in prototxt_lines(value))
                yield "}"
            elif isinstance(value, str) and not (field and field.enum_type):
                yield f'{name}: "{text_encoding.CEscape(value.encode(), False)}"'
            else:
                yield f"{name}: {str(value).lower() if type(value) is bool else value}"
