"""Telling a data set's files apart by their content, since editors and browsers change suffixes."""

import re
from pathlib import Path
from typing import Literal

from darknet_py.support.files import StrPath, reporting

Kind = Literal["data", "yaml", "json", "xml", "lines"]

_REACH = 1 << 16
_SIGNS: dict[Kind, bytes] = {
    "json": rb"\A\s*(\{|\[\s*\{)",
    "xml": rb"\A\s*<[?!a-z]",
    "data": rb"(?im)^[ \t]*(classes|train|valid|names|labels|backup|results|eval|top)[ \t]*=",
    "yaml": rb"""(?m)^["']?(names|nc|path|train|val)["']?[ \t]*:(\s|$)""",
}
_SUFFIXES: dict[str, Kind] = {".data": "data", ".yaml": "yaml", ".yml": "yaml", ".json": "json"}


def kind_of(path: StrPath) -> Kind:
    """The suffix decides only where the content does not, so that a damaged file gets its own format's error."""
    with reporting(path), open(path, "rb") as file:
        start = file.read(_REACH).removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n")
    fallback = _SUFFIXES.get(Path(path).suffix.lower(), "lines")
    return next((kind for kind, sign in _SIGNS.items() if re.search(sign, start)), fallback)
