"""Pictures that each have a label file, in Darknet's format or in Pascal VOC's."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from pathlib import Path

from darknet_py.datasets.classes import class_list_in, read_names
from darknet_py.datasets.labels import LabelFinder, read_labels
from darknet_py.datasets.project import Project, split_named
from darknet_py.datasets.samples import Dataset, Sample, joined, no_labels
from darknet_py.datasets.xml_labels import read_voc
from darknet_py.sources import listed_in, pictures_in
from darknet_py.support.errors import DarknetError, warn
from darknet_py.support.files import read_lines
from darknet_py.support.paths import parent_of

# A class list may lie above folders with these names.
_INNER_FOLDERS = ("images", "labels", "jpegimages", "annotations", "obj", "obj_train_data")


def read_labelled(project: Project, place: Path, difficult: Sequence[str] = ()) -> Dataset:
    """`place` is a folder or a list."""
    pictures, finder = pictures_at(place), LabelFinder()
    if difficult and len(difficult) != len(pictures):
        raise DarknetError(f"the difficult list has {len(difficult)} lines, but {place} has {len(pictures)}")
    files = list(map(finder, pictures))
    if missing := [picture for picture, file in zip(pictures, files, strict=True) if file is None]:
        complaint = f"{place}: {len(missing)} of {len(pictures)} pictures have no label file, such as {missing[0]}"
        if len(missing) == len(pictures):
            raise DarknetError(f"{complaint}; labels are NAME.txt or NAME.xml beside each picture, or under labels/")
        warn(f"{complaint}; they count as empty")

    @cache
    def names_for(*folders: str) -> tuple[Path | None, tuple[str, ...] | None]:
        found = project.class_list or (class_list_for([*map(Path, folders), place]) if project.lists_classes else None)
        return found, tuple(read_names(found)) if found else None

    def read(picture: Path, file: str | None, hard: str | None) -> Dataset:
        if file is None:
            return Dataset([Sample(picture, no_labels())], missing_labels=1)
        origin, names = names_for(os.path.dirname(file), os.path.dirname(picture))
        if file.endswith(".xml"):
            sample, own = read_voc(Path(file), picture)
            return Dataset([sample], names=tuple(own), is_ordered=False, origin=place)
        limit = len(names) if names else None
        sample = Sample(picture, read_labels(file, limit, project.has_keypoints))
        if hard and (hard_file := finder(Path(hard))):
            sample = replace(sample, difficult=read_labels(hard_file, limit))
        return Dataset([sample], names=names, origin=origin or place)

    parts = [read(*each) for each in zip_longest(pictures, files, difficult)]
    origin, listed = names_for()
    if listed and not all(part.is_ordered for part in parts):  # The list gives the XML's classes their order.
        parts.insert(0, Dataset([], names=listed, origin=origin))
    return joined(parts)


def pictures_at(place: Path) -> list[Path]:
    if place.is_dir():
        pictures = pictures_in(place)
    elif place.absolute().parts[-3:-1] == ("ImageSets", "Main"):
        pictures = _of_image_set(place)
    else:
        pictures = list(map(Path, listed_in(place)))
    if not pictures:
        raise DarknetError(f"{place} has no pictures")
    if absent := [picture for picture in pictures if not os.path.isfile(picture)]:
        raise DarknetError(
            f"{place}: {len(absent)} of {len(pictures)} pictures are neither in the working directory nor near the "
            f"list, such as {absent[0]}"
        )
    return pictures


def class_list_for(places: Sequence[Path]) -> Path | None:
    """The nearest to these folders or lists, within the data set."""
    for place in places:
        folder = place if place.is_dir() else place.parent
        while not (found := class_list_in(folder)) and _is_inner(Path(os.path.abspath(folder))):
            folder = parent_of(folder)
        if found:
            return found
    return None


def _is_inner(folder: Path) -> bool:
    return (
        folder.name.lower() in (*_INNER_FOLDERS, "imagesets")
        or bool(split_named(folder.name))
        or folder.parent.name == "ImageSets"
    )


def _of_image_set(listing: Path) -> list[Path]:
    """Pascal VOC lists names without folder or suffix."""
    folder = parent_of(parent_of(listing.parent)) / "JPEGImages"
    by_name = {path.relative_to(folder).with_suffix("").as_posix(): path for path in pictures_in(folder)}
    return [by_name.get(name, folder / f"{name}.jpg") for name in read_lines(listing) if name]
