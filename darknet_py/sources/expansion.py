"""What a source stands for: pictures, and videos to take frames from."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from darknet_py.pictures.images import Source, is_tensor
from darknet_py.sources.signatures import is_video
from darknet_py.support import limits
from darknet_py.support.errors import ImageError
from darknet_py.support.files import read_lines, reporting
from darknet_py.support.paths import PathFinder
from darknet_py.support.urls import without_secrets
from darknet_py.support.writing import CROPPED, DRAWN, comment_in

_URL = re.compile(r"\w{2,}://")
_LIST_SUFFIXES = (".txt", ".list")
# Pillow may need a plug-in for the last few. Such a photograph is then reported, and not passed over in silence.
_COMMON_PICTURES = frozenset(".jpg .jpeg .png .avif .heic .heif .jxl".split())


@dataclass(frozen=True)
class Video:
    """A file, a stream's URL or a camera."""

    address: str
    is_camera: bool = False

    @property
    def is_url(self) -> bool:
        return bool(_URL.match(self.address))

    @property
    def name(self) -> str:
        """For results and messages."""
        return without_secrets(self.address.replace(" ", "%20")) if "://" in self.address else self.address

    def __repr__(self) -> str:
        return f"Video({self.name!r})"


Sources = Source | Video | int | Iterable["Sources"]


def expand(source: Sources) -> Iterator[Source | Video]:
    """The pictures and videos of a folder, glob, list file or iterable, in order. An iterable is read lazily."""
    if _needs_no_lookup(source):
        yield cast(Source | Video, source)
    elif isinstance(source, str | os.PathLike | int):
        yield from _expand_name(str(source))
    elif isinstance(source, Iterable):
        for member in source:
            yield from expand(member)
    else:
        raise ImageError(
            f"a source is a path, a picture, a camera's number or an iterable, not {type(source).__name__}"
        )


def has_members(source: Sources) -> bool:
    """Whether it is a collection, as opposed to one picture or video."""
    if not isinstance(source, str | os.PathLike):
        return not (_needs_no_lookup(source) or isinstance(source, int))
    name = str(source)
    return _is_list(name) if os.path.isfile(name) else os.path.isdir(name) or _is_glob(name)


def pictures_in(folder: Path) -> list[Path]:
    """With those in its subfolders, linked ones too, but not in hidden ones, and none that we drew."""
    return sorted(path for path in _walk_pictures(folder) if not _is_our_output(path, str(folder)))


def has_pictures(folder: Path) -> bool:
    return next(_walk_pictures(folder), None) is not None


def listed_in(list_file: Path) -> list[str]:
    """The paths in a list file, resolved. One that leads nowhere stays as it is written, for its reader to report."""
    lines = (line.strip('"') for line in read_lines(list_file, limits.LIST_FILE_CHARACTERS) if line)
    finder = PathFinder(list_file)
    return [str(finder.find(line) or line) for line in lines]


def _walk_pictures(folder: Path) -> Iterator[Path]:
    visited = set[str]()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        inside = Path(parent)
        yield from (inside / name for name in files if not name.startswith(".") and _is_picture(name))


def _needs_no_lookup(source: Sources) -> bool:
    """Whether it is a picture in memory, or a `Video` already."""
    return isinstance(source, bytes | Image.Image | np.ndarray | Video) or is_tensor(source)


def _expand_name(name: str) -> Iterator[str | Video]:
    if os.path.isdir(name):
        with reporting(name, ImageError):
            members = [os.path.join(name, entry) for entry in sorted(os.listdir(name)) if not entry.startswith(".")]
        yield from _media(members, name, f"{name} has no pictures or videos; for its subfolders, give '{name}/**'")
    elif os.path.isfile(name):
        yield from map(_by_content, listed_in(Path(name)) if _is_list(name) else [name])
    elif re.fullmatch(r"(/dev/video)?\d+|video=.+", name):
        yield Video(name, is_camera=True)
    elif _URL.match(name):
        yield Video(name)
    elif _is_glob(name):
        yield from _media(sorted(glob.glob(name, recursive=True)), name, f"no pictures or videos match {name}")
    else:
        yield name


def _is_list(name: str) -> bool:
    return name.lower().endswith(_LIST_SUFFIXES) and not is_video(name)


def _is_glob(name: str) -> bool:
    return "://" not in name and any(mark in name for mark in "*?[")


def _media(paths: list[str], source: str, complaint: str) -> list[str | Video]:
    media = {path: item for path in paths if isinstance(item := _by_content(path), Video) or _is_picture(path)}
    if found := [item for path, item in media.items() if not _is_our_output(Path(path), source)]:
        return found
    raise ImageError(
        f"{source} has only files that darknet-py saved; to use them, name each one" if media else complaint
    )


def _is_our_output(path: Path, source: str) -> bool:
    """Crops have nothing drawn on them, so they are data once the user has named their folder or moved them."""
    comment = comment_in(path)
    return comment == DRAWN or (comment == CROPPED and path.parts.count("crops") > Path(source).parts.count("crops"))


def _by_content(path: str) -> str | Video:
    return Video(path) if _URL.match(path) or is_video(path) else path


def _is_picture(path: str) -> bool:
    suffix = os.path.splitext(path)[1].lower()
    return suffix in _COMMON_PICTURES or suffix in _picture_suffixes()


@cache
def _picture_suffixes() -> set[str]:
    """Of Pillow's formats, those that it both reads and writes, less data files and documents."""
    formats = Image.registered_extensions()
    return {s for s, f in formats.items() if f in Image.OPEN and f in Image.SAVE} - {".h5", ".hdf", ".eps", ".ps"}
