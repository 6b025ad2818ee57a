"""The one rule for a path that is written in a file: a .data file, a list, a YAML file or COCO's JSON."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from darknet_py.support.errors import DarknetError, warn


class PathFinder:
    """For the paths in the file `holder`. A relative one starts from the first of `bases` that has it.

    By default those are the working directory, as in Darknet, and then the holder's folder and its parent. If the
    project has moved, a path's end is looked for in the same places, but not in the working directory as such.
    """

    def __init__(self, holder: Path, bases: Sequence[Path] | None = None) -> None:
        self._holder = holder
        self._near = list(map(str, bases or (holder.parent, parent_of(holder.parent))))
        self._bases = self._near if bases else ["", *self._near]
        self._folders: dict[str, str] = {}
        self._has_moved = False

    def find(self, written: str) -> Path | None:
        path = written.replace("\\", "/")
        folder, name = os.path.split(path.rstrip("/") or path)
        if folder in self._folders and os.path.exists(found := os.path.join(self._folders[folder], name)):
            return Path(found)
        direct = next(filter(os.path.exists, (os.path.join(base, path) for base in self._bases)), None)
        # A file that is missing from a folder which we have found must not be taken from another.
        if (place := direct or (None if folder in self._folders else self._moved(path))) is None:
            return None
        self._folders.setdefault(folder, os.path.dirname(place.rstrip("/")))
        return Path(place)

    def output_folder(self, written: str) -> Path:
        """One that need not exist yet."""
        path = written.replace("\\", "/")
        is_absolute = bool(re.match(r"/|[A-Za-z]:/", path))
        is_foreign = is_absolute and not os.path.exists(os.path.dirname(path.rstrip("/")) or "/")
        if is_foreign and (self._has_moved or not os.path.exists(Path(path).anchor)):
            folder = self._moved(path) or self._holder.parent / Path(path).name
            warn(f"{self._holder}: {written} is not on this machine, so files are saved in {folder}")
            return Path(folder)
        return next(filter(Path.is_dir, (Path(base, path) for base in self._bases)), Path(path))

    def _moved(self, path: str) -> str | None:
        parts = [part for part in path.split("/") if part not in ("", ".", "..")][-32:]
        for base in self._near:
            ends = (os.path.join(base, *parts[start:]) for start in range(len(parts)))
            readings = list({os.path.realpath(end): end for end in ends if os.path.exists(end)}.values())
            if len(readings) > 1:
                raise DarknetError(f"{self._holder}: {path} is not there, and could now be {' or '.join(readings)}")
            if readings:
                if not self._has_moved:
                    warn(f"{self._holder}: its paths lead elsewhere; {path} is taken to be {readings[0]}")
                self._has_moved = True
                return readings[0]
        return None


def parent_of(folder: Path) -> Path:
    """Also of `.` and `..`, and short where it can be."""
    return folder.parent if folder.name not in ("", "..") else Path(os.path.abspath(folder)).parent
