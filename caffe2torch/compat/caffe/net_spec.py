"""Nets written as Python calls: `n.conv = L.Convolution(n.data, num_output=8)`."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from caffe2torch.compat.caffe.proto import caffe_pb2
from caffe2torch.formats.schema import is_repeated


@dataclass(eq=False)
class Top:
    """The `n`th result of a layer."""

    fn: "Function"
    n: int

    def to_proto(self) -> Any:
        return to_proto(self)


class Function:
    """A layer: its type, the tops that it reads, and its fields."""

    def __init__(
        self, type_name: str, inputs: Iterable[Top], params: Mapping[str, Any]
    ) -> None:
        self.type_name, self.inputs, self.params = type_name, tuple(inputs), {**params}
        for at, given in enumerate(self.inputs):
            if not isinstance(given, Top):
                raise TypeError(
                    f"{type_name} input {at} is not a Top (type is {type(given)})"
                )
        self.ntop = self.params.pop("ntop", 1)
        self.in_place = self.params.pop("in_place", False)
        self.tops = tuple(Top(self, at) for at in range(self.ntop))


class NetSpec:
    """A top that is assigned to an attribute, or a key, has that name in the net."""

    tops: OrderedDict[str, Top | Function]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __setitem__(self, name: str, top: Top | Function) -> None:
        self.tops[name] = top

    def __getitem__(self, name: str) -> Top | Function:
        return self.tops[name]

    __setattr__ = __setitem__

    def __getattr__(self, name: str) -> Top | Function:
        if name not in vars(self).get("tops", ()):
            raise AttributeError(f"The net has no top {name!r}.")
        return self.tops[name]

    def keys(self) -> list[str]:
        return list(self.tops)

    def to_proto(self) -> Any:
        names = {top: name for name, top in self.tops.items()}
        return _net_parameter(self.tops.values(), names)


def to_proto(*tops: Top) -> Any:
    """The net that computes these tops, with names such as Convolution1."""
    return _net_parameter(tops, {})


def _net_parameter(
    ends: Iterable[Top | Function], names: Mapping[Top | Function, str]
) -> Any:
    net, known, numbers = caffe_pb2.NetParameter(), dict(names), Counter[str]()
    blobs: dict[Top, str] = {}

    def name_of(thing: Top | Function, kind: str) -> str:
        if thing not in known:
            numbers[kind] += 1
            known[thing] = f"{kind}{numbers[kind]}"
        return known[thing]

    for function in _in_order(ends):
        kind, bottoms = function.type_name, [blobs[top] for top in function.inputs]
        tops = (
            bottoms if function.in_place else [name_of(x, kind) for x in function.tops]
        )
        blobs.update(zip(function.tops, tops, strict=False))
        name = name_of(function.tops[0] if function.tops else function, kind)
        layer = net.layer.add(name=name, type=kind, bottom=bottoms, top=tops)
        block = _BLOCKS.get(kind)
        for key, value in function.params.items():
            is_inner = block and key in getattr(layer, block).DESCRIPTOR.fields_by_name
            assign_proto(
                getattr(layer, block) if block and is_inner else layer, key, value
            )
    return net


def _in_order(ends: Iterable[Top | Function]) -> Iterator[Function]:
    """Each layer after those that it reads. A deep net would overflow a recursion."""
    done: set[Function] = set()
    waiting = [end.fn if isinstance(end, Top) else end for end in ends][::-1]
    while waiting:
        needed = [top.fn for top in waiting[-1].inputs if top.fn not in done]
        if needed:
            waiting.append(needed[0])
        elif (function := waiting.pop()) not in done:
            done.add(function)
            yield function


def assign_proto(message: Any, name: str, value: Any) -> None:
    """Set a field. A dict stands for a message, and one value for a list of one."""
    field = message.DESCRIPTOR.fields_by_name.get(name)
    if field is None:
        raise AttributeError(f"{message.DESCRIPTOR.name} has no field {name!r}.")
    if not is_repeated(field):
        if isinstance(value, Mapping):
            _fill(getattr(message, name), value)
        else:
            setattr(message, name, value)
        return
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, Mapping):
            _fill(getattr(message, name).add(), item)
        else:
            getattr(message, name).append(item)


def _fill(message: Any, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        assign_proto(message, name, value)


# Each layer type's own block, such as "lrn_param" for "LRN".
_BLOCKS = {
    field.message_type.name.removesuffix("Parameter"): field.name
    for field in reversed(caffe_pb2.LayerParameter.DESCRIPTOR.fields)
    if field.name.endswith("_param") and field.message_type
}


class Layers:
    """`layers.TYPE(*bottoms, **fields)` gives the top, or the tops, of a new layer."""

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("__"):
            raise AttributeError(type_name)

        def add(*bottoms: Top, **fields: Any) -> Any:
            function = Function(type_name, bottoms, fields)
            return function.tops[0] if function.ntop == 1 else function.tops or function

        return add


class Parameters:
    """`params.Pooling.MAX` is that value of the enum in PoolingParameter."""

    def __getattr__(self, type_name: str) -> Any:
        return getattr(caffe_pb2, f"{type_name}Parameter")


layers, params = Layers(), Parameters()
