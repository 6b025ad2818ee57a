"""Finding pictures."""

from pathlib import Path

from PIL import Image


def pictures_in(folder: Path) -> list[Path]:
    known = Image.registered_extensions()
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in known)
