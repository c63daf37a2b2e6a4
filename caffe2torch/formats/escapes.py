"""The escapes of protobuf's strings, as its C++ parser reads them.

Its Python parser lacks some, and refuses the backslashes of a Windows path.
"""

import re

_ESCAPE = re.compile(
    r"""\\(?: (?P<letter>[abfnrtv\\?'"]) | (?P<octal>[0-7]{1,3}) | x(?P<hex>H{1,2})
    | u(?P<pair>[dD][89abAB]HH\\u[dD][c-fC-F]HH) | u(?P<short>H{4})
    | U(?P<long>000H{5}|0010H{4}) )""".replace("H", "[0-9a-fA-F]").encode(),
    re.VERBOSE,
)
_LETTERS = bytes.maketrans(b"abfnrtv", b"\a\b\f\n\r\t\v")


def unescaped(text: str) -> bytes:
    """A backslash that starts no escape stands for itself."""
    return _ESCAPE.sub(_meaning, text.encode())


def _meaning(escape: re.Match[bytes]) -> bytes:
    digits = escape[escape.lastgroup or 0]
    match escape.lastgroup:
        case "letter":
            return digits.translate(_LETTERS)
        case "octal":
            return bytes([int(digits, 8) % 256])
        case "hex":
            return bytes([int(digits, 16)])
        case "pair":
            units = bytes.fromhex(digits.replace(b"\\u", b"").decode())
            return units.decode("utf-16-be").encode()
    return chr(int(digits, 16)).encode("utf-8", "surrogatepass")
