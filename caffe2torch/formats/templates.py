"""Prototxts with placeholders, which a model's own scripts fill in."""

import re
from collections.abc import Mapping

Defines = Mapping[str, str | int | float]

# ${NAME}, $(NAME), $NAME, $NAME$, {{ name }}, {name}, %(name)d, @NAME@ and <NAME>.
_NAMED = (
    r"\$\{(\w+)\}|\$\((\w+)\)|\$(\w+)(?:\$(?![\w{(]))?|\{\{ ?(\w+) ?\}\}|\{ ?(\w+) ?\}"
    r"|%\((\w+)\)[sdf]|@(\w+)@|<(\w+)>"
)
PLACEHOLDER = re.compile(rf"{_NAMED}|%[sdf]", re.ASCII)
_OR_DOUBLED = re.compile(rf"{_NAMED}|\{{\{{|\}}\}}", re.ASCII)
_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|#[^\r\n]*""")


def _name(match: re.Match[str]) -> str:
    return match[match.lastindex] if match.lastindex else ""


def placeholders(text: str) -> list[str]:
    """The names outside comments, in the order of their first use."""
    found = map(_name, PLACEHOLDER.finditer(_COMMENT.sub(r"\1", text)))
    return list(filter(None, dict.fromkeys(found)))


def filled(text: str, defines: Defines) -> str:
    """The text with each defined placeholder replaced by its value."""
    # No prototxt opens two blocks at once, but one for `str.format` doubles its braces.
    doubled = "{{" in text and "{{" in _OR_DOUBLED.sub(
        lambda match: "" if _name(match) else match[0], _COMMENT.sub("", text)
    )

    def value(match: re.Match[str]) -> str:
        if name := _name(match):
            return str(defines.get(name, match[0]))
        return match[0][0] if doubled else match[0]

    return _OR_DOUBLED.sub(value, text) if defines or doubled else text
