"""The numbers that a Python layer takes from its `param_str`."""

from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.formats.param_str import read_param_str

Settings = dict[str, tuple[float, ...]]


def python_settings(
    layer: LayerContext, *names: str, harmless: tuple[str, ...] = ()
) -> Settings:
    """Those of `names` that are set, each to one positive number or more.

    Any other name is refused, unless it is `harmless`.
    """
    settings = {}
    try:
        given = read_param_str(layer.fields.python_param.param_str)
        for name in filter(given.__contains__, names):
            value = given[name]
            settings[name] = tuple(value) if isinstance(value, list) else (value,)
            if not (settings[name] and all(map(_is_positive, settings[name]))):
                raise ValueError(f"{name!r} is {repr(value)[:40]}")
    except ValueError as error:
        raise layer.error(
            f"has a param_str that cannot be read: {error}. Give positive numbers or "
            "lists of them: 'scales': [8, 16, 32]."
        ) from None
    for name in given:
        if name not in (*names, *harmless):
            raise layer.error(
                f"sets {name!r} in its param_str, which the published class does not "
                "read. A class that reads it needs a --plugin."
            )
    return settings


def feat_stride(layer: LayerContext, settings: Settings) -> float:
    if len(settings.get("feat_stride", ())) != 1:
        raise layer.error("needs one number for 'feat_stride' in its param_str.")
    return settings["feat_stride"][0]


def _is_positive(value: object) -> bool:
    return isinstance(value, int | float) and value is not True and 1e-6 <= value < 1e9
