"""Users' text in the names of files."""

import re


def file_name(text: str) -> str:
    """Any text as one part of a path, on any system. What cannot stand there is written as in a URL."""
    safe = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', lambda match: f"%{ord(match[0]):02X}", text)
    return safe.encode(errors="surrogateescape")[:200].decode(errors="ignore") or "%"
