"""Class names, and the .data files that point to them."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from darknet_py import zoo
from darknet_py.cfg import suggestion
from darknet_py.errors import DarknetError
from darknet_py.files import StrPath, read_lines
from darknet_py.model import Model
from darknet_py.network import Network

Names = StrPath | Sequence[str]


class DataFile:
    """Darknet's `key=value` description of a data set."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.values: dict[str, str] = {}
        for line in read_lines(path):
            key, equals, value = line.partition("=")
            if equals and not line.startswith(("#", ";")):
                self.values.setdefault(key.strip().lower(), value.partition(" #")[0].strip())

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


def locate(written: str, holder: Path) -> Path | None:
    """A path written in the file `holder`: from the working directory as in Darknet, or from the holder's folders."""
    path, folder = Path(written.replace("\\", "/")), holder.parent
    return next((p for p in (path, folder / path, folder.absolute().parent / path) if os.path.exists(p)), None)


def read_names(path: StrPath) -> list[str]:
    """The lines of a text file, or of the one that a .data file names."""
    return read_lines(DataFile(path).file("names", "labels") if Path(path).suffix.lower() == ".data" else path)


def names_in(data: StrPath) -> StrPath | None:
    """`data`, if it is a .data file that points to names."""
    return data if Path(data).suffix.lower() == ".data" and {"names", "labels"} & DataFile(data).values.keys() else None


def as_list(names: Names) -> list[str]:
    return list(map(str, names)) if isinstance(names, Sequence) and not isinstance(names, str) else read_names(names)


def known_names(model: Model, names: Names | None = None) -> tuple[str, ...] | None:
    """One name for each class: the given ones, those beside the model, or a known model's."""
    source = _default_source(model) if names is None else names
    if source is None:
        return None
    return fit_names(as_list(source), model.network, source if isinstance(source, str | Path) else "names")


def class_names(model: Model, names: Names | None = None) -> tuple[str, ...]:
    """The `known_names`, or else the class numbers."""
    return known_names(model, names) or tuple(map(str, range(model.network.classes)))


def fit_names(names: Sequence[str], network: Network, origin: object) -> tuple[str, ...]:
    # Darknet's ImageNet classifiers share one long list, and use as much of it as they need.
    if len(names) < network.classes or (len(names) > network.classes and network.heads):
        raise DarknetError(f"{origin} has {len(names)} names, but {network.cfg.path} has {network.classes} classes")
    return tuple(names[: network.classes])


def class_ids(names: Sequence[str], chosen: Iterable[str | int]) -> list[int]:
    """The classes that go by the chosen names or numbers."""
    found = []
    for word in [chosen] if isinstance(chosen, str) else chosen:
        named = [class_id for class_id, name in enumerate(names) if isinstance(word, str) and name == word.strip()]
        if not named and not (str(word).strip().isdecimal() and int(word) < len(names)):
            raise DarknetError(f"the model has no class {word}. {suggestion(str(word), names[:1000])}")
        found += named or [int(word)]
    return found


def _default_source(model: Model) -> Names | None:
    if model.names:
        return model.names
    for path in filter(None, (model.network.cfg.path, model.weights_path)):
        if path.with_suffix(".names").is_file():
            return path.with_suffix(".names")
    official = zoo.identify(model.network, model.weights_path) if model.weights_path else None
    return zoo.FOLDER / f"{official.names}.names" if official and official.names else None
