"""The schema's classes, under the names that Caffe's generated module gives them.

Stock fields have their own numbers. Those of forks have made-up ones, so they hold in
text, but not in a binary file that a fork wrote or is to read.
"""

from typing import Any

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from caffe2torch.formats import schema

DESCRIPTOR = schema.descriptor("NetParameter").file

# The fields whose enums the schema names otherwise, with Caffe's names for those.
_ENUM_NAMES = {
    "backend": "DB",
    "blob_share_mode": "DimCheckMode",
    "engine": "Engine",
    "normalization": "NormalizationMode",
    "operation": "{}Op",
    "pool": "PoolMethod",
    "share_mode": "DimCheckMode",
    "type": "LayerType",
}


def _enum_names(name: str, enum: Any) -> dict[str, Any]:
    return {name: EnumTypeWrapper(enum), **{x.name: x.number for x in enum.values}}


def _with_enums(name: str) -> Any:
    message = schema.message_class(name)
    for field in message.DESCRIPTOR.fields:
        if field.enum_type and field.name in _ENUM_NAMES:
            title = _ENUM_NAMES[field.name].format(name.removesuffix("Parameter"))
            for key, value in _enum_names(title, field.enum_type).items():
                if not hasattr(message, key):
                    setattr(message, key, value)
    return message


globals().update({name: _with_enums(name) for name in DESCRIPTOR.message_types_by_name})
globals().update(_enum_names("Phase", DESCRIPTOR.enum_types_by_name["Phase"]))


def __getattr__(name: str) -> Any:
    raise AttributeError(f"Caffe's schema, with the known forks', has no {name!r}.")
