"""One set of labelled pictures, laid out as each labelling tool exports it."""

import json
import shutil
from pathlib import Path

from PIL import Image


def write(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


class Layouts:
    """`splits` maps train and valid to samples. Each method writes an export into `root`, with classes sorted."""

    def __init__(self, splits, names, root):
        self.splits, self.names, self.order, self.root = splits, names, sorted(names), Path(root)

    def roboflow_darknet(self):
        for split in self.splits:
            self._yolo(split, split, split)
            write(self.root / split / "_darknet.labels", *self.order)

    def roboflow_yolo(self):
        for split in self.splits:
            self._yolo(split, f"{split}/images", f"{split}/labels")
        paths = "train: ../train/images", "val: ../valid/images", "test: ../test/images"
        write(self.root / "data.yaml", *paths, f"nc: {len(self.order)}", f"names: {self.order}")

    def roboflow_coco(self):
        for split in self.splits:
            self._coco(split, split, f"{split}/_annotations.coco.json", parent=True)

    def roboflow_voc(self):
        for split in self.splits:
            self._voc(split, split, split)

    def ultralytics(self):
        for split, folder in zip(self.splits, ("train", "val"), strict=True):
            self._yolo(split, f"images/{folder}", f"labels/{folder}", as_polygons=True)
        names = (f"  {n}: {name}" for n, name in enumerate(self.order))
        write(
            self.root / "set.yml",
            "path: ../datasets/set",
            "train: [images/train]",
            "val: images/val # Größe",
            "test:",
            "names:",
            *names,
        )

    def cvat_yolo(self):
        for split in self.splits:
            files = self._yolo(split, f"obj_{split}_data", f"obj_{split}_data")
            write(self.root / f"{split}.txt", *(f"data/{file}" for file in files))
        write(self.root / "obj.names", *self.order)
        write(self.root / "obj.data", "train = data/train.txt", "valid = data/valid.txt", "names = data/obj.names")

    def cvat_coco(self):
        for split, subset in zip(self.splits, ("Train", "Validation"), strict=True):
            self._coco(split, f"images/{subset}", f"annotations/instances_{subset}.json", zoom=2)

    def cvat_voc(self):
        for split, name in zip(self.splits, ("train", "val"), strict=True):
            self._voc(split, "JPEGImages", "Annotations", zoom=3)
            write(self.root / f"ImageSets/Main/{name}.txt", *(sample.image.stem for sample in self.splits[split]))

    def cvat_xml(self):
        labels = "".join(f"<label><name>{name}</name></label>" for name in self.order)
        lines = [f"<annotations><meta><project><labels>{labels}</labels></project></meta>"]
        for split in self.splits:
            for name, (width, height), objects in self._copy(split, f"images/{split}"):
                lines.append(f'<image name="{name}" subset="{split}" width="{width}" height="{height}">')
                lines += ['<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*row) for row in objects]
                lines.append("</image>")
        write(self.root / "annotations.xml", *lines, "</annotations>")

    def label_studio_yolo(self):
        self._yolo("valid", "images", "labels")
        write(self.root / "classes.txt", *self.order)
        write(self.root / "notes.json", json.dumps({"categories": [], "info": {}}))

    def label_studio_coco(self):
        self._coco("valid", "images", "result.json", prefix="\\data\\upload\\1\\")

    def labelimg_in_an_archives_folder(self):
        self._yolo("valid", "export/photos", "export/photos")
        write(self.root / "export/photos/classes.txt", *self.order)

    def moved_from_windows(self):
        for split in self.splits:
            files = self._yolo(split, "data/obj", "data/obj")
            write(self.root / f"data/{split}.txt", *(f"D:\\yolo\\{file}".replace("/", "\\") for file in files))
        write(self.root / "data/obj.names", *self.order)
        keys = {"train": "train.txt", "valid": "valid.txt", "names": "obj.names"}
        write(self.root / "obj.data.txt", *(f"{key}=D:\\yolo\\data\\{file}" for key, file in keys.items()))

    def _copy(self, split, folder, zoom=1):
        """Yields each picture's name, its size, and its objects as a name and corners."""
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for sample in self.splits[split]:
            shutil.copy(sample.image, self.root / folder)
            with Image.open(sample.image) as image:
                width, height = (zoom * side for side in image.size)
            objects = [
                (
                    self.names[int(n)],
                    (x - w / 2) * width,
                    (y - h / 2) * height,
                    (x + w / 2) * width,
                    (y + h / 2) * height,
                )
                for n, x, y, w, h in sample.labels.tolist()
            ]
            yield sample.image.name, (width, height), objects

    def _yolo(self, split, folder, labels, as_polygons=False):
        files = []
        for name, (width, height), objects in self._copy(split, folder):
            lines = []
            for word, *box in objects:
                x1, y1, x2, y2 = (edge / side for edge, side in zip(box, (width, height) * 2, strict=True))
                numbers = (x1, y1, x2, y1, x1, y2) if as_polygons else ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
                lines.append(" ".join(map(str, [self.order.index(word), *numbers])))
            write((self.root / labels / name).with_suffix(".txt"), *lines)
            files.append(f"{folder}/{name}")
        return files

    def _voc(self, split, folder, labels, zoom=1):
        edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        item = f"<object><name>{{}}</name><bndbox>{edges}</bndbox></object>"
        for name, size, objects in self._copy(split, folder, zoom):
            start = "<annotation><size><width>{}</width><height>{}</height></size>".format(*size)
            items = (item.format(word, x1 + 1, y1 + 1, x2, y2) for word, x1, y1, x2, y2 in objects)
            write((self.root / labels / name).with_suffix(".xml"), start, *items, "</annotation>")

    def _coco(self, split, folder, path, zoom=1, parent=False, prefix=""):
        categories = [{"id": n, "name": name, "supercategory": "things"} for n, name in enumerate(self.order, start=1)]
        content = {"categories": [{"id": 0, "name": "things", "supercategory": "none"}] * parent + categories}
        content |= {"images": [], "annotations": []}
        for number, (name, (width, height), objects) in enumerate(self._copy(split, folder, zoom)):
            content["images"].append({"id": number, "file_name": prefix + name, "width": width, "height": height})
            content["annotations"] += [
                {"image_id": number, "category_id": self.order.index(word) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
                for word, x1, y1, x2, y2 in objects
            ]
        write(self.root / path, json.dumps(content))


LAYOUTS = [name for name in vars(Layouts) if not name.startswith("_")]
