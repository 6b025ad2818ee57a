"""The pictures to train on and those to score on, and the classes that they have."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from darknet_py.datasets.classes import read_names
from darknet_py.datasets.data_file import DataFile
from darknet_py.datasets.picture_labels import class_list_for
from darknet_py.datasets.project import Location, open_project
from darknet_py.datasets.reading import class_folders, read_classified, read_listed, read_split, with_classes
from darknet_py.datasets.samples import Dataset
from darknet_py.model import Model
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath, read_lines


class Splits:
    """`valid` takes the place of the data's own validation set."""

    def __init__(self, data: StrPath, valid: StrPath | None) -> None:
        self._project = project = open_project(data)
        self._valid = open_project(valid) if valid is not None else project if project.has("valid") else None

    def class_names(self, model: Model, has_names: bool) -> list[str] | None:
        """The data's own. Folders name a classifier's classes, unless it is the user's model and `has_names`."""
        if not model.network.heads:
            listed = self._project.class_list or class_list_for([place.path for place in self._training_places])
            return read_names(listed) if listed else None if has_names else class_folders(self._training_places)
        names = self.training.names
        if names is not None and not self.training.is_ordered and self._validation:
            names = tuple(sorted({*names, *(self._validation.names or ())}))
        return None if names is None else list(names)

    def read(self, is_detector: bool, names: Sequence[str]) -> tuple[Dataset, Dataset | None]:
        """For training, and for validation if there is such a set."""
        if is_detector:
            return with_classes(self.training, names), self._validation and with_classes(self._validation, names)
        validation = read_classified(self._valid.places("valid"), names) if self._valid else None
        return read_classified(self._training_places, names), validation

    @cached_property
    def _training_places(self) -> list[Location]:
        return self._project.places(
            "train", is_default=not self._project.has("valid") and not self._project.has("test")
        )

    @cached_property
    def training(self) -> Dataset:
        return read_split(self._project, self._training_places)

    @cached_property
    def _validation(self) -> Dataset | None:
        if self._valid is None:
            return None
        # Labels that come without a class list have the training set's.
        dataset = read_split(self._valid, self._valid.places("valid"))
        return dataset if dataset.names or not self.training.names else with_classes(dataset, self.training.names)


class DarknetSplits(Splits):
    """As in `detector train`, which needs neither the names nor the validation list."""

    def __init__(self, data: StrPath, say: Callable[[str], None]) -> None:
        self._data, self._say = DataFile(data), say

    def class_names(self, model: Model, has_names: bool) -> list[str] | None:
        with suppress(DarknetError):
            if len(names := read_lines(self._data.names_file())) == model.network.classes:
                return names
        return None

    def read(self, is_detector: bool, names: Sequence[str]) -> tuple[Dataset, Dataset | None]:
        if not is_detector:
            return Splits(self._data.path, None).read(is_detector, names)
        training, validation = with_classes(read_listed(self._data, "train", "data/train.txt"), names), None
        try:
            if "valid" in self._data.values:
                validation = with_classes(read_listed(self._data, "valid"), names)
        except DarknetError as error:
            self._say(f"The validation list is left out: {error}")
        return training, validation
