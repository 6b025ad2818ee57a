"""What a data set holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.support.arrays import Array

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
    """The JSON's annotations, with the id of each sample's picture and of each class."""

    annotations: list[Record]
    image_ids: Sequence[int | str]
    category_ids: Sequence[int]


@dataclass(frozen=True)
class Dataset:
    samples: list[Sample]
    missing_labels: int = 0
    coco: CocoTruth | None = None
