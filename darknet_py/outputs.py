"""The files that `detect` saves. None takes the place of an input, or of a picture that we did not draw."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import numpy as np
from PIL import Image, PngImagePlugin

from darknet_py import coco
from darknet_py.drawing import draw
from darknet_py.errors import DarknetError
from darknet_py.files import StrPath, refuse_overwriting, replacing, reporting
from darknet_py.labels import label_text
from darknet_py.results import Detections

if TYPE_CHECKING:
    from darknet_py.video import VideoWriter

# Written into each picture and video that we save, so that a later run knows what it may replace.
_MARK = "drawn by darknet-py"
_LONGEST_JPEG_SIDE = 65_500


class LabelExistsError(DarknetError):
    """Labels can be hours of someone's work."""


@dataclass(frozen=True)
class Wanted:
    folder: Path
    pictures: bool = True
    labels: bool = False
    crops: bool = False
    coco: Path | None = None
    overwrite: bool = False


class _Names(NamedTuple):
    """Those of one source's files, and its id in COCO's results."""

    annotated: Path
    label_stem: str
    image_id: str


class Outputs(ExitStack):
    """However its block ends, the files hold what was written until then."""

    def __init__(self, wanted: Wanted, inputs: Iterable[StrPath]) -> None:
        super().__init__()
        self._wanted = wanted
        self._inputs = [str(path) for path in inputs]
        self._taken = {_identity(Path(path)) for path in self._inputs}
        self._stems: set[str] = set()
        self._namesakes = Counter[str]()
        self._ids = Counter[str]()
        self._video: VideoWriter | None = None
        self._video_files = ExitStack()
        self.callback(self._video_files.close)
        if wanted.coco:
            refuse_overwriting([wanted.coco], self._inputs)
            _refuse_annotations(wanted.coco)
            self._add_to_coco = self.enter_context(json_array(wanted.coco))

    def write(self, found: Detections) -> Path | None:
        """Returns the annotated picture's path, or a video's at its first frame. It draws on the picture itself."""
        wanted, saved = self._wanted, None
        if found.frame is None or found.frame.number == 0:
            self._video_files.close()
            self._names = self._claim(found)
            saved = self._names.annotated
        names, number = self._names, "" if found.frame is None else f"_{found.frame.number:06}"
        if wanted.crops:
            self._write_crops(found, names.annotated.stem + number)
        if wanted.pictures and found.frame:
            self._write_frame(found, saved)
        elif wanted.pictures and saved:
            save_picture(draw(found.picture(), found), saved)
        if wanted.coco:
            for record in coco.results(found, coco.image_id(names.image_id + number), coco.category_ids(found.names)):
                self._add_to_coco(json.dumps(record))
        if wanted.labels:
            path = wanted.folder / f"{names.label_stem}{number}.txt"
            write_labels(label_text(found), path, wanted.overwrite, "--overwrite")
        return saved if wanted.pictures else None

    def _claim(self, found: Detections) -> _Names:
        """Labels are named after the picture that they will lie beside: in the source's own folder, the source."""
        source = Path(urlsplit(found.source).path if found.source and "://" in found.source else found.source or "")
        self._taken.add(_identity(source))
        usual = ".jpg" if max(found.size) <= _LONGEST_JPEG_SIDE else ".png"
        suffix = ".mp4" if found.frame else source.suffix if source.suffix.lower() in (".png", ".jpeg") else usual
        base = file_name(source.stem or "stream")
        is_beside = found.frame is None and _identity(source.parent) == _identity(self._wanted.folder)
        while True:
            stem = _next_name(base, self._namesakes)
            path = self._wanted.folder / f"{stem}{suffix}"
            if stem.lower() not in self._stems and (not self._wanted.pictures or self._is_free(path)):
                self._stems.add(stem.lower())
                return _Names(path, source.stem if is_beside else stem, _next_name(base, self._ids))

    def _is_free(self, path: Path) -> bool:
        return not path.exists() or (_identity(path) not in self._taken and _is_ours(path))

    def _write_frame(self, found: Detections, start: Path | None) -> None:
        if start and found.frame:
            self._video = self._video_files.enter_context(saving_video(start, found))
        assert self._video
        self._video.write(draw(found.picture(), found, enlarge=False))

    def _write_crops(self, found: Detections, stem: str) -> None:
        image = found.picture()
        for number, row in enumerate(found, start=1):
            left, top = np.floor(row.xyxy[:2]).astype(int)
            right, bottom = np.ceil(row.xyxy[2:]).astype(int)
            path = self._wanted.folder / "crops" / file_name(row.name) / f"{stem}_{number}.jpg"
            if not self._is_free(path):
                raise DarknetError(f"{path} is an input, or was not drawn by darknet-py; choose another --output")
            if right > left and bottom > top:
                save_picture(image.crop((left, top, right, bottom)), path)


@contextmanager
def json_array(path: Path, separator: str = ",\n") -> Iterator[Callable[[str], None]]:
    """Yields a function that adds an item's JSON text. Whatever ends the block, the file has the items so far."""
    with closing(ExitStack()) as files:
        file = files.enter_context(files.enter_context(replacing(path)).open("w", encoding="utf-8"))
        file.write("[\n")
        files.callback(file.write, "\n]")
        separators = chain([""], repeat(separator))

        def add(text: str) -> None:
            with reporting(path):
                file.write(next(separators) + text)

        yield add


@contextmanager
def saving_video(path: Path, first: Detections) -> Iterator["VideoWriter"]:
    """A writer with the size and frame rate of the video that `first` is from."""
    from darknet_py.video import VideoWriter

    assert first.frame
    with replacing(path) as scratch, closing(VideoWriter(path, scratch, first.size, first.frame.rate, _MARK)) as writer:
        yield writer


def save_picture(image: Image.Image, path: Path) -> None:
    text = PngImagePlugin.PngInfo()
    text.add_text("comment", _MARK)
    with replacing(path) as scratch:
        image.save(scratch, quality=90, compress_level=1, comment=_MARK, pnginfo=text)


def write_labels(text: str, path: Path, overwrite: bool, flag: str) -> None:
    if not overwrite and path.exists() and path.read_bytes() != text.encode():
        raise LabelExistsError(f"{path} exists and is kept; {flag} replaces label files")
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def file_name(text: str) -> str:
    """Any text as one part of a path, on any system. What cannot stand there is written as in a URL."""
    safe = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', lambda match: f"%{ord(match[0]):02X}", text)
    return safe.encode(errors="surrogateescape")[:200].decode(errors="ignore") or "%"


def _next_name(base: str, uses: Counter[str]) -> str:
    """`base`, and then with -2, -3 and so on. Letter case does not count, as on some file systems."""
    uses[base.lower()] += 1
    return base if uses[base.lower()] == 1 else f"{base}-{uses[base.lower()]}"


def _refuse_annotations(path: Path) -> None:
    """COCO's results are an array, and its annotations an object."""
    if os.path.isfile(path):
        with reporting(path), path.open("rb") as file:
            if file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
                raise DarknetError(f"{path} holds annotations or other data, not results; choose another --coco")


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def _is_ours(path: Path) -> bool:
    with suppress(OSError, DarknetError):
        if path.suffix == ".mp4":
            from darknet_py.video import comment_of

            return comment_of(path) == _MARK
        with Image.open(path) as image:
            return image.info.get("comment") in (_MARK, _MARK.encode())
    return False
