"""Average precision, recall and F1, as validate_detector_map in AlexeyAB's detector.c has them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from darknet_py.datasets.reading import read_dataset
from darknet_py.datasets.samples import Dataset, Sample
from darknet_py.detector import Detector, check_thresholds
from darknet_py.pictures.boxes import corners, iou
from darknet_py.predict.predictor import refuse
from darknet_py.results import Detections
from darknet_py.support.arrays import Array
from darknet_py.support.defaults import NMS, THRESHOLD
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath

LOWEST_SCORE = 0.005


class Matches(NamedTuple):
    """One row per detection. `overlap` is its IoU with the object that it is the first to find, or 0."""

    class_id: Array
    confidence: Array
    overlap: Array


class Counts(NamedTuple):
    found: int
    wrong: int
    missed: int

    @property
    def precision(self) -> float:
        return self.found / max(1, self.found + self.wrong)

    @property
    def recall(self) -> float:
        return self.found / max(1, self.found + self.missed)

    @property
    def f1(self) -> float:
        return 2 * self.found / max(1, 2 * self.found + self.wrong + self.missed)

    def to_dict(self) -> dict[str, float]:
        rates = {"precision": self.precision, "recall": self.recall, "f1": self.f1}
        return {"tp": self.found, "fp": self.wrong, "fn": self.missed, **rates}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """A data set and what a detector found in it.

    A detection is right if it overlaps an object of its class by more than `iou`. `threshold` is for the counts
    only. Average precision samples `points` recalls, or with 0 takes the area under the whole curve.
    """

    dataset: Dataset
    detections: Sequence[Detections]
    names: tuple[str, ...]
    iou: float = 0.5
    threshold: float = THRESHOLD
    points: int = 0

    def __repr__(self) -> str:
        return f"<Evaluation of {len(self.detections)} pictures: mAP@{self.iou:g} {self.map:.4f}>"

    @cached_property
    def truths(self) -> Array:
        """The number of objects of each class."""
        class_id = np.concatenate([sample.labels[:, 0] for sample in self.dataset.samples])
        return np.bincount(class_id.astype(int), minlength=len(self.names))

    @cached_property
    def matches(self) -> Matches:
        """Best first."""
        parts = [_match(*pair, self.iou) for pair in zip(self.detections, self.dataset.samples, strict=True)]
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = np.argsort(-columns[1], kind="stable")
        return Matches(*(column[order] for column in columns))

    @cached_property
    def average_precisions(self) -> list[float]:
        return [_average_precision(*self.curve(class_id), self.points) for class_id in range(len(self.names))]

    @property
    def map(self) -> float:
        """The mean over all the model's classes. One without objects counts as 0."""
        return float(np.mean(self.average_precisions))

    def curve(self, class_id: int) -> tuple[Array, Array]:
        """Precision and recall after each of the class's detections."""
        found = np.cumsum(self.matches.overlap[self._rows_by_class[class_id]] > 0)
        return found / np.arange(1, len(found) + 1), found / max(1, self.truths[class_id])

    def counts(self, class_id: int | None = None) -> Counts:
        rows = slice(None) if class_id is None else self._rows_by_class[class_id]
        right = self.matches.overlap[rows][self.matches.confidence[rows] > self.threshold] > 0
        objects = self.truths.sum() if class_id is None else self.truths[class_id]
        return Counts(int(right.sum()), int((~right).sum()), int(objects - right.sum()))

    @property
    def average_iou(self) -> float:
        """Over the detections above the threshold, with wrong ones as 0."""
        overlaps = self.matches.overlap[self.matches.confidence > self.threshold]
        return float(overlaps.sum() / max(1, len(overlaps)))

    @property
    def best_f1(self) -> tuple[float, float]:
        """The highest F1 that any threshold gives, and that threshold."""
        scores = np.append(self.matches.confidence, LOWEST_SCORE)
        found = np.cumsum(self.matches.overlap > 0)
        f1 = 2 * found / (np.arange(1, len(found) + 1) + self.truths.sum()) * (scores[:-1] > scores[1:])
        if not f1.any():
            return 0.0, self.threshold
        best = f1.argmax()
        return float(f1[best]), float(scores[best : best + 2].mean())

    def confusion(self) -> Counter[tuple[int, int]]:
        """How often an object of the first class was found as the second. -1 stands for none."""
        pairs = Counter[tuple[int, int]]()
        for found, sample in zip(self.detections, self.dataset.samples, strict=True):
            found = found[found.confidence > self.threshold]
            overlaps, guesses = _overlaps(found, sample.labels), np.full(len(sample.labels), -1)
            for class_id, row in zip(found.class_id.tolist(), overlaps, strict=True):
                row = np.where(guesses < 0, row, 0)
                if row.max(initial=0) > self.iou:
                    guesses[row.argmax()] = class_id
                else:
                    pairs[-1, class_id] += 1
            pairs.update(zip(sample.labels[:, 0].astype(int).tolist(), guesses.tolist(), strict=True))
        return pairs

    def to_dict(self) -> dict[str, Any]:
        """The object that `eval --json` prints."""
        classes = [
            {"class_id": n, "name": name, "truths": int(self.truths[n]), "ap": ap, **self.counts(n).to_dict()}
            for n, (name, ap) in enumerate(zip(self.names, self.average_precisions, strict=True))
        ]
        return {
            "map50": (self if self.iou == 0.5 else replace(self, iou=0.5)).map,
            "map": self.map,
            "iou": self.iou,
            "points": self.points,
            "images": len(self.detections),
            "missing_labels": self.dataset.missing_labels,
            "threshold": self.threshold,
            **self.counts().to_dict(),
            "average_iou": self.average_iou,
            **dict(zip(("best_f1", "best_threshold"), self.best_f1, strict=True)),
            "classes": classes,
        }

    @cached_property
    def _rows_by_class(self) -> list[Array]:
        ends = np.cumsum(np.bincount(self.matches.class_id, minlength=len(self.names)))
        return np.split(np.argsort(self.matches.class_id, kind="stable"), ends[:-1])


def evaluate(
    detector: Detector,
    data: StrPath | Dataset,
    *,
    split: str | None = None,
    iou: float = 0.5,
    threshold: float = THRESHOLD,
    nms: float = NMS,
    points: int = 0,
    progress: Callable[[Iterable[Detections]], Iterable[Detections]] = iter,
) -> Evaluation:
    """Run `detector` over a data set's `split`: by default `valid`, or the only one."""
    check_thresholds(iou=iou, threshold=threshold)
    if not (points == 0 or 2 <= points <= 10_001):
        raise DarknetError(f"points is 0 for the whole curve, or a number of recalls such as 11 or 101, not {points}")
    dataset = data if isinstance(data, Dataset) else read_dataset(data, detector.names, split)
    images = [sample.image for sample in dataset.samples]
    # A skipped picture would change the score.
    found = list(progress(detector.stream(images, min(LOWEST_SCORE, threshold), nms, on_error=refuse)))
    return Evaluation(dataset, found, detector.names, iou, threshold, points)


def _overlaps(found: Detections, labels: Array) -> Array:
    return iou(found.unclipped[:, None] / np.array(found.size * 2, np.float32), corners(labels[None, :, 1:]))


def match(found: Detections, sample: Sample, least_overlap: float) -> tuple[Array, Array, Array]:
    """For each detection: the object that it finds or -1, its overlap with that, and whether it counts at all.

    Each picks the object of its class that it overlaps most. If that one is taken, it is wrong.
    """
    objects, overlap, counted = np.full(len(found), -1), np.zeros(len(found), np.float32), np.ones(len(found), bool)
    if len(sample.difficult):
        same_class = found.class_id[:, None] == sample.difficult[:, 0]
        counted = (_overlaps(found, sample.difficult) * same_class).max(axis=1) <= least_overlap
    if len(sample.labels):
        overlaps = _overlaps(found, sample.labels) * (found.class_id[:, None] == sample.labels[:, 0])
        best = overlaps.max(axis=1)
        picking = np.flatnonzero(best > least_overlap)
        taken, first = np.unique(overlaps[picking].argmax(axis=1), return_index=True)
        objects[picking[first]], overlap[picking[first]], counted[picking] = taken, best[picking[first]], True
    return objects, overlap, counted


def _match(found: Detections, sample: Sample, least_overlap: float) -> Matches:
    _, overlap, counted = match(found, sample, least_overlap)
    return Matches(found.class_id[counted], found.confidence[counted], overlap[counted])


def _average_precision(precision: Array, recall: Array, points: int) -> float:
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if not points:
        return float(np.diff(recall, prepend=0) @ envelope)
    return float(np.append(envelope, 0)[np.searchsorted(recall, np.arange(points) / (points - 1))].mean())
