"""Darknet's .data files."""

import re
from pathlib import Path

from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath, locate, read_lines

_COMMENT = re.compile(r"(^|\s)[#;].*")


def is_data_file(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".data"


class DataFile:
    """The `key=value` description of a data set."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.values: dict[str, str] = {}
        for line in read_lines(path):
            key, _, value = (part.strip().strip("\"'") for part in _COMMENT.sub("", line).partition("="))
            if value:  # An empty path would stand for the working directory.
                self.values.setdefault(key.lower(), value)

    @property
    def has_names(self) -> bool:
        return "names" in self.values or "labels" in self.values

    def names_file(self) -> Path:
        return self.file("names", "labels")

    def count(self, key: str, default: int) -> int:
        text = self.values.get(key, str(default))
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise DarknetError(f"{self.path}: {key}={text} must be a whole number")
        return int(text)

    def file(self, *keys: str) -> Path:
        """The file that the first of `keys` names."""
        for key in keys:
            if key in self.values:
                if found := locate(self.values[key], self.path):
                    return found
                raise DarknetError(
                    f"{self.path}: {key}={self.values[key]} is neither in the working directory nor near this file"
                )
        raise DarknetError(f"{self.path}: needs a line {keys[0]}=FILE")
