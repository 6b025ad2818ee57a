"""A data set's own class names, and which of a model's classes they are."""

import re
from collections.abc import Sequence, Set
from pathlib import Path

from darknet_py.datasets.data_file import DataFile
from darknet_py.datasets.data_yaml import DataYaml
from darknet_py.datasets.kinds import kind_of
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath, read_lines

# Those of labelImg and Label Studio, Roboflow, CVAT and Ultralytics.
_CLASS_LISTS = ("classes.txt", "_darknet.labels", "obj.names", "data.yaml")
# Darknet's list of COCO's classes has Pascal VOC's words for these.
_COCO_WORDS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


def read_names(path: StrPath) -> list[str]:
    """The lines of a text file, or the names that a .data or YAML file gives."""
    match kind_of(path):
        case "data":
            path = DataFile(path).names_file()
        case "yaml":
            if names := DataYaml(Path(path)).names():
                return names
            raise DarknetError(f"{path} has no names")
        case "json" | "xml" as kind:
            raise DarknetError(f"{path} is {kind.upper()}, not a list of class names with one on each line")
    if names := read_lines(path):
        return names
    raise DarknetError(f"{path} has no names")


def class_list_in(folder: Path) -> Path | None:
    """One with a usual name, or else the only .names file that is not a model's."""
    if usual := next(filter(Path.is_file, (folder / name for name in _CLASS_LISTS)), None):
        return usual
    lists = [path for path in folder.glob("[!.]*.names") if not path.with_suffix(".cfg").exists()]
    return lists[0] if len(lists) == 1 else None


def match_classes(
    own: Sequence[str], used: Set[int], names: Sequence[str], is_ordered: bool, origin: object
) -> list[int]:
    """For each of the data's `own` classes, the model's; or -1 if there is none, and no object has it.

    They match by name. Only where no name says otherwise, and the data's classes have an order, do they match by that.
    """
    if list(own) == list(names):
        return list(range(len(names)))
    classes = {_plain(name): n for n, name in enumerate(names)} | {name: n for n, name in enumerate(names)}
    matches = [classes.get(name, classes.get(_plain(name), -1)) for name in own]
    found = [match for match in matches if match >= 0]
    can_be_ordered = is_ordered and len(own) == len(names)
    if len(set(found)) == len(found) and all(matches[n] >= 0 for n in (range(len(own)) if can_be_ordered else used)):
        return matches
    if can_be_ordered and all(match in (-1, n) or names[match].isdecimal() for n, match in enumerate(matches)):
        return list(range(len(names)))
    odd = next((own[n] for n in (*sorted(used), *range(len(own))) if matches[n] < 0), own[-1])
    raise DarknetError(
        f"{origin}: its {len(own)} classes, such as {odd}, match the model's {len(names)} classes "
        "neither by name nor in order; give --names with the data's words, in the model's order"
    )


def _plain(name: str) -> str:
    word = re.sub(r"[\s_-]", "", name).casefold()
    return _COCO_WORDS.get(word, word)
