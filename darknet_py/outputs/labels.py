"""Saving detections as label files, without harm to true labels."""

from pathlib import Path

from darknet_py.datasets.labels import label_places
from darknet_py.support.errors import DarknetError
from darknet_py.support.writing import is_ours, write_text


class LabelExistsError(DarknetError):
    """Labels can be hours of someone's work."""


def save_labels(text: str, path: Path, picture: Path | None, overwrite: bool, flag: str) -> None:
    """Where they count as the picture's labels, even our own are kept, since someone may have checked them."""
    places = label_places(picture) if picture else []
    is_in_data_set = path.resolve() in map(Path.resolve, places)
    if is_in_data_set and (true := next((p for p in places if p.is_file() and p.resolve() != path.resolve()), None)):
        raise LabelExistsError(f"{path} is not saved, since it would compete with the picture's labels in {true}")
    if path.is_file():
        if path.read_bytes() == text.encode():
            return
        if not overwrite and (is_in_data_set or not is_ours(path)):
            raise LabelExistsError(f"{path} exists and is kept; {flag} replaces label files")
    write_text(path, text)
