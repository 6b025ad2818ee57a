"""Class names."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path

from darknet_py import zoo
from darknet_py.datasets.classes import read_names
from darknet_py.model import Model
from darknet_py.network import Network
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath
from darknet_py.support.spelling import suggestion

Names = StrPath | Sequence[str]


def as_list(names: Names) -> list[str]:
    if isinstance(names, Mapping | Set):
        raise DarknetError(f"names is a file, or a list in the order of the classes, not a {type(names).__name__}")
    return read_names(names) if isinstance(names, str | os.PathLike) else list(map(str, names))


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
    if len(names) > network.classes and "" in names[: network.classes]:
        raise DarknetError(f"{origin}:{names.index('') + 1}: a blank line, which would shift the names after it")
    return tuple(names[: network.classes])


def class_ids(names: Sequence[str], chosen: Iterable[str | int] | str | int) -> list[int]:
    """The classes that go by the chosen names or numbers."""
    found = []
    for word in [chosen] if isinstance(chosen, str) or not isinstance(chosen, Iterable) else chosen:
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
