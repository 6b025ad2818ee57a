"""Ultralytics' data.yaml, as Roboflow and CVAT also write it."""

from pathlib import Path
from typing import Any

from darknet_py.support import limits
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import read_text
from darknet_py.support.paths import PathFinder, parent_of


class DataYaml:
    def __init__(self, path: Path) -> None:
        import yaml

        self.path = path
        try:  # This loader leaves all values as text, so that a class can be called `no` or `010`.
            content = yaml.load(read_text(path, limits.YAML_CHARACTERS, errors="replace"), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise DarknetError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
        if not isinstance(content, dict):
            raise DarknetError(f"{path} needs the keys train, val and names")
        self._values: dict[str, Any] = {key: value for key, value in content.items() if value not in ("", "null", "~")}
        self.has_keypoints = "kpt_shape" in self._values

    def names(self) -> list[str] | None:
        """From a list, or from a mapping of the class numbers."""
        if (names := self._values.get("names")) is None:
            return None
        if isinstance(names, dict) and names.keys() == set(map(str, range(len(names)))):
            names = [names[str(number)] for number in range(len(names))]
        if not (isinstance(names, list) and names and all(isinstance(name, str) and name for name in names)):
            raise DarknetError(f"{self.path}: names must be a list, or have a name for each number from 0")
        if any("\ufffd" in name or "\n" in name.strip() for name in names):
            raise DarknetError(f"{self.path}: a name is not one line of UTF-8 text; save the file as UTF-8")
        if self._values.get("nc", str(len(names))) != str(len(names)):
            raise DarknetError(f"{self.path}: nc is not the number of names, which is {len(names)}")
        return [name.strip() for name in names]

    @property
    def splits(self) -> list[str]:
        return [key for key in ("train", "val", "valid", "validation", "test") if key in self._values]

    def places(self, split: str) -> list[Path]:
        """Its folders and list files. None of them, if the export lists a split that it does not have."""
        written, root = self._values[split], self._values.get("path", "")
        written = written if isinstance(written, list) else [written]
        if not all(isinstance(each, str) for each in (root, *written)):
            raise DarknetError(f"{self.path}: path is a folder, and {split} a path or a list of paths")
        folder, root = self.path.parent, root.replace("\\", "/")
        roots = [base / root for base in (folder, parent_of(folder), Path())] if root else []
        finder = PathFinder(self.path, [*roots, folder, parent_of(folder), Path()])
        # Roboflow writes ../train/images for the folder train/images beside this file.
        inside = [folder / each.replace("\\", "/").removeprefix("../") for each in written]
        found = [
            own if not root and own.exists() else finder.find(each) for own, each in zip(inside, written, strict=True)
        ]
        if any(found) and not all(found):
            raise DarknetError(f"{self.path}: {written[found.index(None)]}, of {split}, is not there")
        return list(filter(None, found))
