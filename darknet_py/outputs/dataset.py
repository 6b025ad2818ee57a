"""Clean pictures with the model's labels, laid out for a labelling tool."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from darknet_py.datasets import coco
from darknet_py.datasets.labels import best_per_box, label_text
from darknet_py.datasets.samples import Record
from darknet_py.datasets.xml_labels import VOC_EDGES, VOC_OFFSETS
from darknet_py.outputs.names import file_name, next_name, source_path
from darknet_py.pictures.images import is_plain_picture
from darknet_py.results import Detections
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import reporting
from darknet_py.support.writing import replacing, write_text

_LONGEST_JPEG_SIDE = 65_500


class DatasetWriter:
    """`kind` is yolo, coco or voc."""

    def __init__(self, folder: Path, kind: str) -> None:
        with reporting(folder):
            if folder.exists() and any(folder.iterdir()):
                raise DarknetError(
                    f"{folder} is not empty, and its labels may have been corrected; choose a new folder"
                )
        self._folder, self._kind, self._uses, self._stems = folder, kind, Counter[str](), set[str]()
        self._coco: dict[str, list[Record]] = {"images": [], "annotations": [], "categories": []}

    def write(self, found: Detections) -> Path:
        """Returns the picture's path."""
        if not self._stems:
            self._write_classes(found.names)
        base = file_name(source_path(found).stem or "stream") + (f"_{found.frame.number:06}" if found.frame else "")
        while (stem := next_name(base, self._uses)).lower() in self._stems:
            pass
        self._stems.add(stem.lower())
        picture, found = self._write_picture(found, stem), best_per_box(found)
        if self._kind == "yolo":
            write_text(self._folder / "labels" / f"{stem}.txt", label_text(found))
        elif self._kind == "voc":
            write_text(self._folder / "Annotations" / f"{stem}.xml", _voc_text(found, picture.name))
        else:
            self._add_to_coco(found, picture.name)
        return picture

    def close(self) -> None:
        if self._coco["images"]:
            write_text(self._folder / "annotations.json", json.dumps(self._coco))

    def _write_classes(self, names: tuple[str, ...]) -> None:
        import yaml

        write_text(self._folder / "classes.txt", "".join(f"{name}\n" for name in names))
        self._coco["categories"] = [{"id": n, "name": name} for n, name in enumerate(names, start=1)]
        if self._kind == "yolo":
            write_text(
                self._folder / "data.yaml", yaml.safe_dump({"names": names, "nc": len(names)}, allow_unicode=True)
            )

    def _write_picture(self, found: Detections, stem: str) -> Path:
        """Tools disagree about a photograph's orientation tag, so such a picture is saved upright."""
        source = None if found.frame or not found.source else Path(found.source)
        if source and source.suffix.lower() in (".jpg", ".jpeg", ".png") and is_plain_picture(source):
            with replacing(path := self._folder / "images" / f"{stem}{source.suffix.lower()}") as scratch:
                shutil.copyfile(source, scratch)
            return path
        suffix = ".jpg" if max(found.size) <= _LONGEST_JPEG_SIDE else ".png"
        with replacing(path := self._folder / "images" / f"{stem}{suffix}") as scratch:
            found.picture().save(scratch, quality=95)
        return path

    def _add_to_coco(self, found: Detections, name: str) -> None:
        images, annotations = self._coco["images"], self._coco["annotations"]
        images.append({"id": len(images) + 1, "file_name": name, "width": found.size[0], "height": found.size[1]})
        for record in coco.results(found, len(images), range(1, len(found.names) + 1)):
            area = record["bbox"][2] * record["bbox"][3]
            annotations.append({"id": len(annotations) + 1, **record, "area": round(area, 3), "iscrowd": 0})


def _voc_text(found: Detections, name: str) -> str:
    def add(parent: ElementTree.Element, **children: object) -> None:
        for tag, text in children.items():  # XML has no way to write some characters.
            ElementTree.SubElement(parent, tag).text = re.sub("[\0-\x1f\ud800-\udfff]", "\ufffd", str(text))

    root = ElementTree.Element("annotation")
    add(root, folder="images", filename=name)
    add(ElementTree.SubElement(root, "size"), width=found.size[0], height=found.size[1], depth=3)
    for row in found:
        add(item := ElementTree.SubElement(root, "object"), name=row.name, difficult=0)
        edges = {tag: round(edge) + offset for tag, edge, offset in zip(VOC_EDGES, row.xyxy, VOC_OFFSETS, strict=True)}
        add(ElementTree.SubElement(item, "bndbox"), **edges)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"
