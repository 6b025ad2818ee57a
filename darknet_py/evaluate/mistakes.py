"""Where a detector fails: a table of each picture's false and missed objects, and the worst pictures drawn."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from darknet_py.datasets.samples import Sample
from darknet_py.evaluate.scores import Evaluation, match
from darknet_py.outputs.names import file_name
from darknet_py.outputs.table import csv_table
from darknet_py.pictures.boxes import corners
from darknet_py.pictures.drawing import Label, draw_labels
from darknet_py.pictures.images import read_image
from darknet_py.pictures.saving import save_picture
from darknet_py.results import Detections
from darknet_py.support.arrays import Array
from darknet_py.support.writing import remove_ours

_WORST = 20
_SIDE = 1024
# They differ for people who confuse red and green, too.
_FALSE, _MISSED, _RIGHT = (225, 50, 40), (255, 200, 0), (70, 140, 255)


class _Outcome(NamedTuple):
    sample: Sample
    right: Detections
    false: Detections
    missed: Array

    @property
    def mistakes(self) -> int:
        return len(self.false) + len(self.missed)


def mistake_paths(folder: Path) -> list[Path]:
    """The table, and the pictures of an earlier run."""
    return [folder / "mistakes.csv", *folder.glob("worst/[0-9][0-9]-*.jpg")]


def save_mistakes(evaluation: Evaluation, folder: Path) -> list[Path]:
    """At the evaluation's threshold, worst first."""
    pairs = zip(evaluation.detections, evaluation.dataset.samples, strict=True)
    outcomes = sorted((_outcome(*pair, evaluation) for pair in pairs), key=lambda outcome: -outcome.mistakes)
    table, *earlier = mistake_paths(folder)
    with csv_table(table, ["picture", "objects", "found", "false", "missed", "false classes", "missed classes"]) as add:
        add(
            [str(sample.image), len(sample.labels), len(right), len(false), len(missed)]
            + [_listing(evaluation, class_id) for class_id in (false.class_id, missed[:, 0])]
            for sample, right, false, missed in outcomes
        )
    remove_ours(earlier)
    worst = [outcome for outcome in outcomes[:_WORST] if outcome.mistakes]
    for rank, outcome in enumerate(worst, start=1):
        path = folder / "worst" / f"{rank:02}-{file_name(outcome.sample.image.stem)}.jpg"
        save_picture(_drawn(outcome, evaluation.names), path)
    return [table, folder / "worst"] if worst else [table]


def _outcome(found: Detections, sample: Sample, evaluation: Evaluation) -> _Outcome:
    found = found[found.confidence > evaluation.threshold]
    objects, _, counted = match(found, sample, evaluation.iou)
    missed = [index for index in range(len(sample.labels)) if index not in objects]
    return _Outcome(sample, found[objects >= 0], found[counted & (objects < 0)], sample.labels[missed])


def _listing(evaluation: Evaluation, class_id: Iterable[float]) -> str:
    counts = Counter(evaluation.names[int(n)] for n in class_id)
    return "; ".join(f"{count} {name}" for name, count in counts.most_common())


def _drawn(outcome: _Outcome, names: tuple[str, ...]) -> Image.Image:
    image = read_image(outcome.sample.image)
    zoom = _SIDE / max(image.size)
    image = image.resize((max(1, round(image.width * zoom)), max(1, round(image.height * zoom))))
    labels = [
        Label([edge * zoom for edge in row.xyxy], f"false {row.name}", f"{row.confidence:.0%}", _FALSE)
        for row in outcome.false
    ]
    for class_id, box in zip(outcome.missed[:, 0], corners(outcome.missed[:, 1:]) * (image.size * 2), strict=True):
        labels.append(Label(box.tolist(), f"missed {names[int(class_id)]}", "", _MISSED))
    labels += [Label([edge * zoom for edge in row.xyxy], "", "", _RIGHT) for row in outcome.right]
    return draw_labels(image, labels)
