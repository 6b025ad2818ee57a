"""What a `Detector` and a `Classifier` return."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from darknet_py.pictures.images import read_image
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError
from darknet_py.support.extras import needing
from darknet_py.support.files import StrPath
from darknet_py.support.writing import PICTURE, check_named

if TYPE_CHECKING:
    import supervision


class Frame(NamedTuple):
    """A picture's place in a video, from 0; the video's frames a second; and their total, if it is known.

    `time` is in seconds from the start. `skipped` counts the earlier frames that gave no result. `aspect` is a pixel's
    width over its height.
    """

    number: int
    rate: Fraction
    total: int | None
    time: float = 0.0
    skipped: int = 0
    aspect: Fraction = Fraction(1)

    @property
    def is_first(self) -> bool:
        return self.number == self.skipped


class DetectedObject(NamedTuple):
    class_id: int
    name: str
    confidence: float
    xyxy: tuple[float, float, float, float]


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """The objects in one picture, best first. A box that passes the threshold in two classes appears twice.

    `unclipped` is (n, 4) float32: left, top, right and bottom, in pixels of the upright picture, whose (width, height)
    is `size`. `names` has one entry per class of the model. `kept` is the picture, if it was kept for drawing.
    With tracking, `tracker_id` has a number for each row, which its object keeps from frame to frame.
    """

    unclipped: Array
    confidence: Array
    class_id: Array
    size: tuple[int, int]
    names: tuple[str, ...]
    source: str | None = None
    frame: Frame | None = None
    kept: Array | Image.Image | None = None
    tracker_id: Array | None = None

    @property
    def xyxy(self) -> Array:
        """The boxes, clipped to the picture."""
        return np.clip(self.unclipped, 0, np.array(self.size * 2, np.float32))

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator[DetectedObject]:
        for class_id, confidence, box in zip(
            self.class_id.tolist(), self.confidence.tolist(), self.xyxy.tolist(), strict=True
        ):
            yield DetectedObject(class_id, self.names[class_id], confidence, tuple(box))

    def __getitem__(self, rows: int | slice | list[int] | Array) -> "Detections":
        """The rows that an index, slice, list or mask picks."""
        picked = np.atleast_1d(np.arange(len(self))[rows])
        columns = {name: getattr(self, name) for name in ("unclipped", "confidence", "class_id", "tracker_id")}
        return replace(self, **{name: column[picked] for name, column in columns.items() if column is not None})

    def __repr__(self) -> str:
        counts = Counter(found.name for found in self).most_common()
        summary = ", ".join(f"{count} {name}" for name, count in counts) or "nothing"
        return f"<Detections in {self.source or 'a picture'} ({self.size[0]}x{self.size[1]}): {summary}>"

    def to_dict(self) -> dict[str, Any]:
        """The object that `detect --json` prints."""
        rows = [
            {**row._asdict(), "confidence": round(row.confidence, 6), "xyxy": [round(edge, 2) for edge in row.xyxy]}
            for row in self
        ]
        if self.tracker_id is not None:
            rows = [{**row, "tracker_id": n} for row, n in zip(rows, self.tracker_id.tolist(), strict=True)]
        frame = {"frame": self.frame.number, "time": round(self.frame.time, 6)} if self.frame else {}
        return {"source": self.source, **frame, "width": self.size[0], "height": self.size[1], "detections": rows}

    def to_supervision(self) -> "supervision.Detections":
        with needing("supervision"):
            import supervision

        names = np.array([self.names[class_id] for class_id in self.class_id], str)
        return supervision.Detections(
            self.xyxy, None, self.confidence, self.class_id, self.tracker_id, data={"class_name": names}
        )

    def picture(self) -> Image.Image:
        """The upright picture, in RGB. One from a file is read again, unless it was kept."""
        if self.kept is not None:
            return read_image(self.kept)
        if self.source is None or self.frame:
            raise DarknetError("the picture was not kept; call stream with keep_pictures=True")
        return read_image(self.source)

    def draw(self) -> Image.Image:
        """The picture with its boxes and labels."""
        from darknet_py.pictures.drawing import draw

        image = self.picture()
        return draw(image.copy() if image is self.kept else image, self, self.tracker_id)

    def save(self, path: StrPath) -> None:
        """Save what `draw` gives, in the format that the suffix names."""
        from darknet_py.pictures.saving import save_picture

        check_named(path, PICTURE, [self.source])
        if Image.registered_extensions().get(Path(path).suffix.lower()) not in Image.SAVE:
            raise DarknetError(f"{path}: the suffix must be a picture's, such as .jpg or .png")
        save_picture(self.draw(), Path(path))

    def _repr_png_(self) -> bytes | None:
        """What notebooks show."""
        with suppress(DarknetError):
            image, file = self.draw(), io.BytesIO()
            image.thumbnail((1280, 1280))
            image.save(file, "PNG", compress_level=1)
            return file.getvalue()
        return None


@dataclass(frozen=True, eq=False, repr=False)
class Classes:
    """The likeliest classes of one picture, best first. `names` has one entry per class of the model."""

    class_id: Array
    confidence: Array
    names: tuple[str, ...]
    source: str | None = None

    def __len__(self) -> int:
        return len(self.class_id)

    def __repr__(self) -> str:
        ranking = ", ".join(f"{row['name']} {row['confidence']:.1%}" for row in self.to_dict()["classes"])
        return f"<Classes of {self.source or 'a picture'}: {ranking}>"

    def to_dict(self) -> dict[str, Any]:
        """The object that `classify --json` prints."""
        rows = [
            {"class_id": class_id, "name": self.names[class_id], "confidence": round(confidence, 6)}
            for class_id, confidence in zip(self.class_id.tolist(), self.confidence.tolist(), strict=True)
        ]
        return {"source": self.source, "classes": rows}
