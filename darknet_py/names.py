"""Class names, and the .data files that point to them."""

from collections.abc import Sequence
from pathlib import Path

from darknet_py import zoo
from darknet_py.errors import DarknetError
from darknet_py.files import StrPath, read_lines
from darknet_py.model import Model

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
    return next((p for p in (path, folder / path, folder.absolute().parent / path) if p.exists()), None)


def read_names(path: StrPath) -> list[str]:
    """The lines of a text file, or of the one that a .data file names."""
    return read_lines(DataFile(path).file("names", "labels") if Path(path).suffix.lower() == ".data" else path)


def as_list(names: Names) -> list[str]:
    return list(map(str, names)) if isinstance(names, Sequence) and not isinstance(names, str) else read_names(names)


def known_names(model: Model, names: Names | None = None) -> tuple[str, ...] | None:
    """As `class_names`, but None in place of numbers."""
    return None if names is None and _default_source(model) is None else class_names(model, names)


def class_names(model: Model, names: Names | None = None) -> tuple[str, ...]:
    """One name for each class: the given ones, those beside the model, a known model's, or else the numbers."""
    classes = model.network.classes
    source = _default_source(model) if names is None else names
    if source is None:
        return tuple(map(str, range(classes)))
    found = as_list(source)
    # Darknet's ImageNet classifiers share one long list, and use as much of it as they need.
    if len(found) < classes or (len(found) > classes and model.network.heads):
        where = source if isinstance(source, str | Path) else "names"
        raise DarknetError(f"{where} has {len(found)} names, but {model.network.cfg.path} has {classes} classes")
    return tuple(found[:classes])


def _default_source(model: Model) -> Names | None:
    if model.names:
        return model.names
    for path in filter(None, (model.network.cfg.path, model.weights_path)):
        if path.with_suffix(".names").is_file():
            return path.with_suffix(".names")
    official = zoo.identify(model.network, model.weights_path) if model.weights_path else None
    return zoo.FOLDER / f"{official.names}.names" if official and official.names else None
