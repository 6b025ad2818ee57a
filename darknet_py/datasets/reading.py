"""Reading one split of a data set, in whichever format it has."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from darknet_py.datasets.classes import match_classes
from darknet_py.datasets.coco_json import read_coco
from darknet_py.datasets.data_file import DataFile
from darknet_py.datasets.kinds import kind_of
from darknet_py.datasets.labels import LabelFinder, read_labels
from darknet_py.datasets.picture_labels import pictures_at, read_labelled
from darknet_py.datasets.project import Location, Project, annotation_files, open_project
from darknet_py.datasets.samples import Dataset, Sample, joined
from darknet_py.datasets.xml_labels import read_cvat
from darknet_py.sources import listed_in
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath


def read_dataset(
    source: StrPath | DataFile, names: Sequence[str] | None, split: str | None = None, images: StrPath | None = None
) -> Dataset:
    """With the classes `names`, or else its own. `split` defaults to `valid`, or to the only one that there is."""
    project = open_project(source)
    dataset = read_split(project, project.places(split or "valid", is_default=split is None), images)
    return dataset if names is None else with_classes(dataset, names)


def read_listed(data: DataFile, key: str, default: str | None = None) -> Dataset:
    """As Darknet's own commands do: the classes are plain numbers, and a missing `key` has a `default`."""
    return read_split(Project(data.path, data_file=data, lists_classes=False), [Location(data.file(key, default))])


def read_split(project: Project, places: Sequence[Location], images: StrPath | None = None) -> Dataset:
    """With its own classes. `images` is the pictures' folder for an annotation file, if it is not nearby."""
    return joined([_read_place(project, place, images) for place in places])


def with_classes(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """With a model's classes in place of its own."""
    if dataset.names is None:
        for sample in dataset.samples:
            if sample.labels[:, 0].max(initial=0) >= len(names) and (file := LabelFinder()(sample.image)):
                read_labels(file, len(names))  # For its error, which has the line.
        return replace(dataset, names=tuple(names))
    return dataset.renumbered(
        match_classes(dataset.names, dataset.used_classes, names, dataset.is_ordered, dataset.origin), names
    )


def _read_place(project: Project, place: Location, images: StrPath | None) -> Dataset:
    path = place.path
    if path.is_dir() and len(files := annotation_files(path)) == 1:
        path = files[0]
    match "lines" if path.is_dir() else kind_of(path):
        case "json":
            return read_coco(path, images)
        case "xml":
            return read_cvat(path, images, place.subset)
    data = project.data_file
    has_difficult = data and {"difficult", "valid"} <= data.values.keys() and path == data.find("valid")
    return read_labelled(project, path, listed_in(data.file("difficult")) if data and has_difficult else ())


def read_classified(places: Sequence[Location], names: Sequence[str]) -> Dataset:
    """For a classifier: each picture is one object, of the class that its path names."""
    samples = [
        Sample(path, np.array([[class_in_path(path, place.path, names), 0.5, 0.5, 1, 1]], np.float32))
        for place in places
        for path in pictures_at(place.path)
    ]
    return Dataset(samples, names=tuple(names))


def class_folders(places: Sequence[Location]) -> list[str] | None:
    """The names of the folders that a classifier's pictures are sorted into, if they all are."""
    inside = [
        path.relative_to(place.path).parts
        for place in places
        if place.path.is_dir()
        for path in pictures_at(place.path)
    ]
    names = sorted({parts[0] for parts in inside})
    return names if len(names) > 1 and min(map(len, inside)) > 1 else None


def class_in_path(path: Path, place: Path, names: Sequence[str]) -> int:
    """Darknet takes any name that occurs anywhere in the path, even in that of the user's home folder.

    This takes the picture's folder; else the longest name within its file's name; else a folder of the data set.
    """
    if path.parent.name in names:
        return names.index(path.parent.name)
    if found := [name for name in names if name and name in path.stem]:
        return names.index(max(found, key=len))
    picture, root = Path(os.path.abspath(path)), Path(os.path.abspath(place if place.is_dir() else place.parent))
    for folder in picture.parents:
        if folder.name in names and not root.is_relative_to(folder):
            return names.index(folder.name)
    raise DarknetError(f"{path} has no class name as its folder or in its own name")
