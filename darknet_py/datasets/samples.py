"""What a data set holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError

Record = dict[str, Any]


def no_labels() -> Array:
    return np.empty((0, 5), np.float32)


@dataclass(frozen=True)
class Sample:
    """Labels are rows as `read_labels` gives them. Finding a `difficult` object is neither right nor wrong."""

    image: Path
    labels: Array
    difficult: Array = field(default_factory=no_labels)


@dataclass(frozen=True)
class CocoTruth:
    """The JSON's annotations, with the id and stated size of each sample's picture, and the id of each class."""

    annotations: list[Record]
    image_ids: Sequence[int | str]
    sizes: Sequence[tuple[float, float]]
    category_ids: Sequence[int]


@dataclass(frozen=True)
class Dataset:
    """`names` are its classes, if it or the file `origin` names them. Pascal VOC's XML gives them no order."""

    samples: list[Sample]
    missing_labels: int = 0
    coco: CocoTruth | None = None
    names: tuple[str, ...] | None = None
    is_ordered: bool = True
    origin: Path | None = None

    @property
    def used_classes(self) -> set[int]:
        tables = [no_labels(), *(table for sample in self.samples for table in (sample.labels, sample.difficult))]
        return set(np.unique(np.concatenate(tables)[:, 0]).astype(int).tolist())

    def renumbered(self, classes: Sequence[int], names: Sequence[str]) -> "Dataset":
        """Its class `n` becomes `classes[n]`, one of `names`."""
        samples, coco = self.samples, self.coco
        if list(classes) != list(range(len(classes))):
            numbers = np.array(classes, np.float32)

            def changed(labels: Array) -> Array:
                return np.column_stack([numbers[labels[:, 0].astype(int)], labels[:, 1:]]) if len(labels) else labels

            samples = [Sample(sample.image, changed(sample.labels), changed(sample.difficult)) for sample in samples]
        if coco:
            ids = dict(zip(classes, coco.category_ids, strict=True))
            coco = replace(coco, category_ids=[ids.get(class_id, -1 - class_id) for class_id in range(len(names))])
        return replace(self, samples=samples, coco=coco, names=tuple(names))


def joined(parts: Sequence[Dataset]) -> Dataset:
    """Classes with one name become one."""
    if len(parts) == 1 and parts[0].is_ordered:
        return parts[0]
    named = [part for part in parts if part.names is not None]
    lists = dict.fromkeys(part.names or () for part in named)
    is_ordered = not named or named[0].is_ordered
    names = next(iter(lists), None)
    if len(lists) > 1 or not is_ordered:
        every_name = dict.fromkeys(name for own in lists for name in own)
        names = tuple(every_name if is_ordered else sorted(every_name))
    numbers, samples = {name: n for n, name in enumerate(names or ())}, list[Sample]()
    for part in parts:
        if part.names is None and names and part.used_classes:
            raise DarknetError(
                f"the labels of {part.samples[0].image} have no class list, but others have; add classes.txt"
            )
        is_same = part.names is None or part.names == names
        samples += (part if is_same else part.renumbered([numbers[n] for n in part.names or ()], names or ())).samples
    missing = sum(part.missing_labels for part in parts)
    return Dataset(samples, missing, None, names, is_ordered, (named or parts)[0].origin)
