"""Labels in XML: Pascal VOC's file for each picture, and CVAT's for a whole task."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from darknet_py.datasets.pixel_boxes import box_around, labelled_size, pixel_sample
from darknet_py.datasets.samples import Dataset, Sample
from darknet_py.support import limits
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath, reporting
from darknet_py.support.paths import PathFinder

VOC_EDGES = ("xmin", "ymin", "xmax", "ymax")
# Pascal VOC counts pixels from 1, and a box includes its last ones.
VOC_OFFSETS = (1, 1, 0, 0)


def read_voc(path: Path, picture: Path) -> tuple[Sample, list[str]]:
    """Its labels, and the names that their class numbers stand for."""
    with _parsed(path, "annotation", "Pascal VOC", limits.TEXT_CHARACTERS) as root:
        stated = [float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")]
        names, rows = dict[str, int](), list[list[float]]()
        for item in root.iterfind("object"):
            name, edges = (item.findtext("name") or "").strip(), [item.findtext(f"bndbox/{e}") for e in VOC_EDGES]
            if not name or not all(edges):
                raise ValueError(f"object {len(rows) + 1} needs a name, and a bndbox with {', '.join(VOC_EDGES)}")
            is_difficult = (item.findtext("difficult") or "").strip().lower() in ("1", "true")
            box = [float(edge or "") - offset for edge, offset in zip(edges, VOC_OFFSETS, strict=True)]
            rows.append([names.setdefault(name, len(names)), *box, is_difficult])
        return pixel_sample(picture, rows, labelled_size(picture, stated, path)), list(names)


def read_cvat(path: Path, images: StrPath | None, subset: str | None = None) -> Dataset:
    """The format "CVAT for images"."""
    finder = PathFinder(path, [Path(images)] if images else [path.parent / "images", path.parent])
    with _parsed(path, "annotations", "CVAT", limits.ANNOTATION_BYTES) as root:
        if root.find("track") is not None or root.find("image") is None:
            raise ValueError("export it as CVAT for images")
        names = [(label.text or "").strip() for label in root.iterfind("meta/*/labels/label/name")]
        samples = []
        for image in root.iterfind("image"):
            if subset is None or image.get("subset") == subset:
                name = image.attrib["name"]
                if (picture := finder.find(f"{image.get('subset')}/{name}" if subset else name)) is None:
                    raise DarknetError(f"{path}: its picture {name} is not nearby; give --images DIR")
                size = labelled_size(picture, [float(image.get(side, 0)) for side in ("width", "height")], path)
                shapes = [shape for shape in image if shape.tag != "tag"]
                if unlisted := {shape.attrib["label"] for shape in shapes}.difference(names):
                    raise ValueError(f"{name} has the label {min(unlisted)}, which is not in its list of labels")
                rows = [[names.index(shape.attrib["label"]), *_cvat_box(shape), 0] for shape in shapes]
                samples.append(pixel_sample(picture, rows, size))
        return Dataset(samples, names=tuple(names), origin=path)


def cvat_subsets(path: Path) -> list[str]:
    """A project's export has the pictures of each subset in a folder of its own."""
    with _parsed(path, "annotations", "CVAT", limits.ANNOTATION_BYTES) as root:
        return list(dict.fromkeys(filter(None, (image.get("subset") for image in root.iterfind("image")))))


def _cvat_box(shape: ElementTree.Element) -> list[float]:
    if shape.tag == "polygon":
        return box_around(list(map(float, re.split("[,;]", shape.attrib["points"]))))
    if shape.tag != "box" or float(shape.get("rotation", 0)):
        raise ValueError(f"only upright boxes and polygons are read, not this {shape.tag}")
    return [float(shape.attrib[edge]) for edge in ("xtl", "ytl", "xbr", "ybr")]


@contextmanager
def _parsed(path: Path, tag: str, kind: str, limit: int) -> Iterator[ElementTree.Element]:
    with reporting(path):
        if path.stat().st_size > limit:
            raise DarknetError(f"{path}: larger than the limit of {limit:,} bytes")
        content = path.read_bytes()
    try:
        root = ElementTree.fromstring(content)
        if root.tag != tag:
            raise ValueError(f"it starts with <{root.tag}>, not <{tag}>")
        yield root
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DarknetError(f"{path} cannot be read as {kind}'s XML: {error}") from None
