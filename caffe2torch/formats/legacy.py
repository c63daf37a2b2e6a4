"""Caffe's two old formats, V0 and V1, as current layers."""

from collections.abc import Iterator

from caffe2torch.errors import ConversionError
from caffe2torch.formats import schema
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.message import Entry, Message

V1_TYPES = schema.descriptor("V1LayerParameter").enum_types_by_name["Type"]

# Other V1 types are spelled by rule: INNER_PRODUCT is InnerProduct.
_IRREGULAR = (
    *("AbsVal", "ArgMax", "BN", "BNLL", "DenseCRF", "HDF5Data", "HDF5Output", "LRN"),
    *("MCWindowData", "MVN", "ReLU", "TanH", "UNPOOLING"),
)
_SPELLINGS = {name.lower(): name for name in _IRREGULAR} | {
    "softmaxloss": "SoftmaxWithLoss",
    "conv": "Convolution",
    "images": "ImageData",
    "innerproduct": "InnerProduct",
    "pool": "Pooling",
}
_PARAM_SPEC = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_TRANSFORMS = ("scale", "mean_file", "crop_size", "mirror")

# V0 has one flat set of fields. Each goes to its type's block, some under a new name.
_V0_BLOCKS = {
    "Concat": "concat_param",
    "Convolution": "convolution_param",
    "Data": "data_param",
    "Dropout": "dropout_param",
    "HDF5Data": "hdf5_data_param",
    "ImageData": "image_data_param",
    "InfogainLoss": "infogain_loss_param",
    "InnerProduct": "inner_product_param",
    "LRN": "lrn_param",
    "Pooling": "pooling_param",
    "WindowData": "window_data_param",
}
_V0_NAMES = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}
_V0_KEPT = ("name", "blobs", "blobs_lr", "weight_decay", "hdf5_output_param")


def modern_type(old: str) -> str:
    """The current name of a V1 type (INNER_PRODUCT) or a V0 type (innerproduct)."""
    if old.isupper() and old not in V1_TYPES.values_by_name:
        return old
    words = old.split("_")
    return _SPELLINGS.get("".join(words).lower(), "".join(map(str.capitalize, words)))


def upgrade(old_layers: list[Message], file: SourceFile) -> list[Message]:
    """A net's `layers` as `layer` messages, with their lines."""
    copies = (old.copy() for old in old_layers)
    layers = [_from_v0(old) if old.has("layer") else _from_v1(old) for old in copies]
    if any(old.has("layer") for old in old_layers):
        return list(_fold_padding(layers, file))
    return layers


def _from_v1(old: Message) -> Message:
    layer = Message(schema.descriptor("LayerParameter"), old.line)
    specs: list[Message] = []
    for name, entries in old.entries.items():
        if name not in _PARAM_SPEC:
            layer.entries[name] = entries
            continue
        for index, (value, line) in enumerate(entries):
            if index == len(specs):
                specs.append(Message(schema.descriptor("ParamSpec"), line))
                layer.add("param", specs[index], line)
            specs[index].add(_PARAM_SPEC[name], value, line)
    layer.entries["type"] = [Entry(modern_type(old.get("type", "")), old.line)]
    for source in ("data_param", "image_data_param", "window_data_param"):
        block = getattr(layer, source)
        for name in filter(block.has, _TRANSFORMS):
            layer.block("transform_param").entries[name] = block.entries.pop(name)
    return layer


def _from_v0(old: Message) -> Message:
    flat = old.layer
    new = Message(old.descriptor, old.line)
    new.entries = {name: old.entries[name] for name in old.entries if name != "layer"}
    home = _V0_BLOCKS.get(modern_type(flat.type))
    for name, entries in flat.entries.items():
        renamed = _V0_NAMES.get(name, name.removeprefix("det_"))
        if name == "type" or name in _V0_KEPT or not home:
            new.entries[name] = entries
        else:
            new.block(home).entries[renamed] = entries
    return _from_v1(new)


def _fold_padding(layers: list[Message], file: SourceFile) -> Iterator[Message]:
    """A V0 padding layer is the `pad` of the layers that read it."""
    paddings: dict[str, Message] = {}
    for layer in layers:
        if padding := next(filter(None, map(paddings.get, layer.bottom)), None):
            if layer.type not in ("Convolution", "Pooling") or len(layer.bottom) != 1:
                raise ConversionError(
                    f"{file}, line {layer.line}: layer {layer.name!r} reads the "
                    f"padding layer {padding.name!r}, as only conv and pool layers may."
                )
            pad = Entry(padding.get("pad", 0), padding.line)
            layer.block(_V0_BLOCKS[layer.type]).entries["pad"] = [pad]
            layer.entries["bottom"] = padding.entries["bottom"]
        for top in layer.top:
            paddings.pop(top, None)
        if layer.type == "Padding" and len(layer.bottom) == len(layer.top) == 1:
            paddings[layer.top[0]] = layer
        else:
            yield layer
