"""Darknet's .data files."""

import re
from pathlib import Path

from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath, read_lines
from darknet_py.support.paths import PathFinder

_COMMENT = re.compile(r"(^|\s)[#;].*")


class DataFile:
    """The `key=value` description of a data set."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self._finder = PathFinder(self.path)
        self.values: dict[str, str] = {}
        for line in read_lines(path, errors="surrogateescape"):
            key, _, value = (part.strip().strip("\"'") for part in _COMMENT.sub("", line).partition("="))
            if value:  # An empty path would stand for the working directory.
                self.values.setdefault(key.lower(), value)

    @property
    def has_names(self) -> bool:
        return "names" in self.values or "labels" in self.values

    def names_file(self) -> Path:
        return self.file("labels" if "labels" in self.values and "names" not in self.values else "names")

    def count(self, key: str, default: int) -> int:
        text = self.values.get(key, str(default))
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise DarknetError(f"{self.path}: {key}={text} must be a whole number")
        return int(text)

    def find(self, key: str, default: str | None = None) -> Path | None:
        """The file that `key` names. Darknet's `default` for it starts from the working directory."""
        if key in self.values:
            return self._finder.find(self.values[key])
        return Path(default) if default and Path(default).is_file() else None

    def file(self, key: str, default: str | None = None) -> Path:
        if found := self.find(key, default):
            return found
        if key in self.values:
            raise DarknetError(
                f"{self.path}: {key}={self.values[key]} is neither in the working directory nor near this file"
            )
        raise DarknetError(f"{self.path}: needs a line {key}=FILE")

    def output_folder(self, key: str, default: str) -> Path:
        for listing in ("train", "valid"):  # They tell the finder whether the project has moved.
            self.find(listing)
        return self._finder.output_folder(self.values.get(key, default))
