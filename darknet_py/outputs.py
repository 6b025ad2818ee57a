"""Saving results under names that clash neither with an input nor with each other."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path

from darknet_py.drawing import draw
from darknet_py.files import StrPath, replacing
from darknet_py.results import Detections


class PictureFolder:
    def __init__(self, folder: StrPath, inputs: Iterable[StrPath]) -> None:
        self.folder = Path(folder)
        self._taken = {str(Path(path).resolve()).lower() for path in inputs}

    def save(self, found: Detections) -> Path:
        assert found.pixels is not None
        source = Path(found.source or "picture")
        suffix = source.suffix if source.suffix.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
        paths = (self.folder / f"{source.stem}{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
        path = next(path for path in paths if str(path.resolve()).lower() not in self._taken)
        self._taken.add(str(path.resolve()).lower())
        with replacing(path) as scratch:
            draw(found.pixels, found).save(scratch, quality=90, compress_level=1)
        return path
