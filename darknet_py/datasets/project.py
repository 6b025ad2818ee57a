"""What a folder or a file offers: its splits, each in some files or folders, and its list of classes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from darknet_py.datasets.data_file import DataFile
from darknet_py.datasets.data_yaml import DataYaml
from darknet_py.datasets.kinds import kind_of
from darknet_py.datasets.xml_labels import cvat_subsets
from darknet_py.sources import has_pictures
from darknet_py.support.errors import DarknetError, warn
from darknet_py.support.files import StrPath, read_text, reporting

WHOLE = "all"
_SPLIT = re.compile(r"(?i)(train|val|test)(ing|id|idation)?(20\d\d)?")


class Location(NamedTuple):
    """A folder, a list file or an annotation file; and the `subset` to take of CVAT's XML."""

    path: Path
    subset: str | None = None


@dataclass(frozen=True)
class Project:
    """Data that is not split has the one split `WHOLE`. A split that is named but is not there has no places.

    Without a `class_list`, one is looked for near the labels, unless `lists_classes` is off.
    """

    source: Path
    splits: dict[str, list[Location]] = field(default_factory=dict)
    class_list: Path | None = None
    data_file: DataFile | None = None
    has_keypoints: bool = False
    lists_classes: bool = True

    def has(self, split: str) -> bool:
        return split in self.data_file.values if self.data_file else bool(self.splits.get(split))

    def places(self, split: str, is_default: bool = True) -> list[Location]:
        """With `is_default`, the user did not ask for this split, so the only one that there is will do."""
        split = split_named(split) or split
        offered = [key for key in ("train", "valid", "test") if self.has(key)] if self.data_file else list(self.splits)
        if split not in offered and is_default and len(offered) == 1:
            if (split := offered[0]) != WHOLE:
                warn(f"{self.source} has only the split {split}, so that is used")
        elif split not in offered:
            have = "it is not split" if offered == [WHOLE] else f"it has {', '.join(offered) or 'none'}"
            raise DarknetError(f"{self.source} has no split {split}; {have}")
        if self.data_file:
            return [Location(self.data_file.file(split))]
        if not self.splits[split]:
            raise DarknetError(f"{self.source}: the pictures of its split {split} are not there")
        return self.splits[split]


def open_project(source: StrPath | DataFile) -> Project:
    if isinstance(source, DataFile):
        return Project(source.path, class_list=source.path if source.has_names else None, data_file=source)
    path = Path(source)
    if path.is_dir():
        with reporting(path):
            return _in_folder(path)
    match kind_of(path):
        case "data":
            return open_project(DataFile(path))
        case "yaml":
            return _from_yaml(DataYaml(path))
        case "xml" if subsets := cvat_subsets(path):
            return Project(path, {split_named(name) or name: [Location(path, name)] for name in subsets})
    return Project(path, {WHOLE: [Location(path)]})


def split_named(word: str) -> str | None:
    """`train`, `valid` or `test`, for the words that people use for them."""
    match = _SPLIT.fullmatch(word)
    return match[1].lower().replace("val", "valid") if match else None


def annotation_files(folder: Path) -> list[Path]:
    """Those that label many pictures each: COCO's JSON, or CVAT's XML."""
    files = [*folder.glob("[!.]*.json"), *folder.glob("[aA]nnotations/[!.]*.json"), *folder.glob("annotations.xml")]
    # COCO's own folder also has captions and keypoints, and other tools keep a JSON file for each picture.
    instances = [path for path in files if path.name.startswith("instances")]
    return sorted(filter(_has_annotations, instances or files))


def _has_annotations(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1 << 20)
    is_coco = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and re.search(rb'"(images|annotations)"\s*:', start)
    return bool(is_coco) or b"<annotations>" in start or path.name.endswith((".coco.json", "annotations.xml"))


def _from_yaml(yaml: DataYaml) -> Project:
    splits = {split_named(key) or key: list(map(Location, yaml.places(key))) for key in yaml.splits}
    class_list = yaml.path if yaml.names() else None
    return Project(yaml.path, splits or _splits_in(yaml.path.parent), class_list, has_keypoints=yaml.has_keypoints)


def _in_folder(folder: Path) -> Project:
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    described = [entry for entry in entries if _describes_data(entry)]
    described = [entry for entry in described if entry.name == "data.yaml"] or described
    if len(described) > 1:
        raise DarknetError(f"{folder} has both {described[0].name} and {described[1].name}; give the one to use")
    if described:
        return open_project(described[0])
    if len(entries) == 1 and entries[0].is_dir() and not split_named(entries[0].name):
        inner = _in_folder(entries[0])  # As an archive is often unpacked.
        if inner.splits != {WHOLE: [Location(entries[0])]}:
            return inner
    if len(files := annotation_files(folder)) == 1 and files[0].suffix == ".xml":
        return open_project(files[0])
    return Project(folder, _splits_in(folder))


def _describes_data(path: Path) -> bool:
    if not re.search(r"(?i)\.(data|ya?ml)(\.txt)?$", path.name) or not path.is_file():
        return False
    # Other programs keep their settings in YAML too.
    text = read_text(path, errors="replace")
    return kind_of(path) == "data" or not text.strip() or bool(re.search(r"""(?m)^\W*names["']?\s*:""", text))


def _splits_in(folder: Path) -> dict[str, list[Location]]:
    if files := annotation_files(folder):
        splits = _by_split((next(filter(split_named, re.split(r"[_.\- ]", path.stem)), ""), path) for path in files)
        if not splits and len(files) > 1:
            raise DarknetError(f"{folder} has both {files[0].name} and {files[1].name}; give the one to use")
        return splits or {WHOLE: [Location(files[0])]}
    for pattern in ("*.txt", "ImageSets/Main/*.txt"):
        lists = [path for path in folder.glob(pattern) if split_named(path.stem) and not _is_label_file(path)]
        if lists:
            return _by_split((path.stem, path) for path in sorted(lists))
    for parent in filter(Path.is_dir, (folder, folder / "images")):
        inner = sorted(path for path in parent.iterdir() if path.is_dir() and not path.name.startswith((".", "__")))
        splits = _by_split((path.name, path) for path in inner if split_named(path.name) and has_pictures(path))
        # A lone `train` beside `car` and `bus` is a class.
        if len(splits) > 1 or (splits and sum(map(has_pictures, inner)) == 1):
            return splits
    return {WHOLE: [Location(folder)]}


def _is_label_file(path: Path) -> bool:
    """Such as test.txt beside test.jpg."""
    return any(other.suffix.lower() in (".jpg", ".jpeg", ".png") for other in path.parent.glob(f"{path.stem}.*"))


def _by_split(named: Iterable[tuple[str, Path]]) -> dict[str, list[Location]]:
    splits: dict[str, list[Location]] = {}
    for word, path in named:
        if split := split_named(word):
            splits.setdefault(split, []).append(Location(path))
    return splits
