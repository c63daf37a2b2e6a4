"""A Python layer's `param_str`, where that layer reads it as YAML."""

from functools import cache
from typing import Any

MAX_LENGTH = 1 << 12


@cache
def _loader() -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        """Also takes the tags of tuples and lists, which build only those."""

    as_list: Any = Loader.construct_sequence
    for kind in ("tuple", "list"):
        tag = f"tag:yaml.org,2002:python/{kind}"
        Loader.add_constructor(tag, as_list)
    return Loader


def read_param_str(text: str) -> dict[Any, Any]:
    """Its settings by name. A ValueError says why they cannot be read."""
    import yaml

    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH} characters, the limit")
    try:
        # Merged aliases can grow without bound.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise ValueError("it has an alias")
        settings = yaml.load(text, _loader())
    except (yaml.YAMLError, RecursionError, LookupError, AttributeError) as error:
        raise ValueError(getattr(error, "problem", None) or "it is no YAML") from None
    if isinstance(settings, dict | None):
        return settings or {}
    raise ValueError("it holds no names")
