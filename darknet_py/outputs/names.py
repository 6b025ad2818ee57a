"""Users' text in the names of files."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from darknet_py.results import Detections


def file_name(text: str) -> str:
    """Any text as one part of a path, on any system. What cannot stand there is written as in a URL."""
    safe = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', lambda match: f"%{ord(match[0]):02X}", text)
    if re.match(r"(?i)(con|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\.|$)", safe):  # Windows' devices, with any suffix.
        safe = f"%{ord(safe[0]):02X}{safe[1:]}"
    return safe.encode(errors="surrogateescape")[:200].decode(errors="ignore") or "%"


def next_name(base: str, uses: Counter[str]) -> str:
    """`base`, and then with -2, -3 and so on. Letter case does not count, as on some file systems."""
    uses[base.lower()] += 1
    return base if uses[base.lower()] == 1 else f"{base}-{uses[base.lower()]}"


def source_path(found: Detections) -> Path:
    """For a stream, the path within its URL."""
    return Path(urlsplit(found.source).path if found.source and "://" in found.source else found.source or "")
