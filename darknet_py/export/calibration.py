"""The typical pictures of a lossy export: as inputs to calibrate on, and to tell the user what was lost."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from darknet_py.classifier import Classifier
from darknet_py.detector import Detector
from darknet_py.export.options import ExportOptions
from darknet_py.model import Model
from darknet_py.model.exported import open_runnable
from darknet_py.network import Network
from darknet_py.pictures.boxes import iou
from darknet_py.pictures.images import read_pixels
from darknet_py.sources import pictures_in
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError

_MOST_CALIBRATED, _MOST_COMPARED = 200, 50
_SAME_OBJECT = 0.5


def calibration_inputs(network: Network, options: ExportOptions) -> Iterator[Array]:
    size = options.size or network.size
    for path in _pictures(options, _MOST_CALIBRATED):
        yield network.input_for(read_pixels(path, network.input.channels), size, options.letterbox)


def what_was_kept(model: Model, path: Path, options: ExportOptions) -> str:
    """A sentence that compares the exported file's results with the model's."""
    pictures, exported = _pictures(options, _MOST_COMPARED), open_runnable(path)
    where = f"on {len(pictures)} of the calibration pictures"
    if not model.network.heads:
        classifiers = Classifier(model, size=options.size, device="cpu"), Classifier(exported)
        before, after = ([best.class_id[0] for best in each.stream(pictures, top=1)] for each in classifiers)
        return f"{where}, the best class is the same for {np.equal(before, after).sum()}"

    detectors = Detector(model, size=options.size, letterbox=options.letterbox, device="cpu"), Detector(exported)
    total, added, changes = 0, 0, list[float]()
    for old, new in zip(*(each.stream(pictures, options.threshold, options.nms) for each in detectors), strict=True):
        overlaps = iou(old.xyxy[:, None], new.xyxy) * (old.class_id[:, None] == new.class_id)
        total, added = total + len(old), added + int((overlaps.max(axis=0, initial=0) <= _SAME_OBJECT).sum())
        for score, row in zip(old.confidence, overlaps, strict=True):
            if row.max(initial=0) > _SAME_OBJECT:
                changes.append(abs(score - new.confidence[row.argmax()]))
    if not total:
        return f"{where}, the model itself finds nothing; calibrate on pictures that show its objects"
    return (
        f"{where}, it keeps {len(changes)} of {total} detections and adds {added}; "
        f"their scores change by {np.mean(changes or [0]):.3f} on average"
    )


def _pictures(options: ExportOptions, most: int) -> list[Path]:
    assert options.calibration
    paths = pictures_in(Path(options.calibration))
    if not paths:
        raise DarknetError(f"{options.calibration} has no pictures to calibrate on")
    return paths[:: -(-len(paths) // most)]
