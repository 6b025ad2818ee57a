"""Each reader of users' files as a function of bytes, which may raise a `DarknetError` and nothing else.

They write into the working directory. `fuzz.py` searches for bad inputs, and `test_readers.py` replays them.
"""

import json
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from darknet_py.datasets.coco_json import as_coco
from darknet_py.datasets.data_file import DataFile
from darknet_py.datasets.labels import read_labels
from darknet_py.datasets.reading import read_dataset
from darknet_py.model import open_model
from darknet_py.model.names import read_names
from darknet_py.model.summary import summarise
from darknet_py.train.anchors import find_anchors
from darknet_py.train.recipe import RecipeReader, Updating
from darknet_py.weights.file import write_weights

_TRAINING = "[net] batch=4 subdivisions=2 max_batches=50 burn_in=5 power=2 policy="
_POLICIES = ("steps steps=9,20 scales=.1,.1", "step step=3 scale=.5", "exp gamma=.9", "sigmoid gamma=1 step=9", "sgdr")
_TREE = b"[net]\nwidth=2\nheight=2\nchannels=9\n[region]\nclasses=4\nsoftmax=1\ntree=words.tree\n"
_WEIGHTED = "[net] inputs=2 [connected] output=2 batch_normalize=1 [batchnorm] [connected] output=3 [softmax]"
_COCO = {
    "images": [{"id": 1, "file_name": "a.png", "width": 8, "height": 6}],
    "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    "annotations": [{"id": 1, "image_id": 1, "category_id": 2, "bbox": [1, 1, 4, 3], "iscrowd": 0}],
}
_VOC = (
    b"<annotation><size><width>8</width><height>6</height></size><object><name>dog</name><difficult>0</difficult>"
    b"<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>5</xmax><ymax>4</ymax></bndbox></object></annotation>"
)
_CVAT = (
    b"<annotations><meta><task><labels><label><name>cat</name></label></labels></task></meta>"
    b'<image name="a.png" width="8" height="6"><box label="cat" xtl="1" ytl="1" xbr="4" ybr="3"/>'
    b'<polygon label="cat" points="1,1;4,2;3,5"/></image></annotations>'
)


def write_neighbours():
    """The files that an input may name."""
    Image.new("RGB", (8, 6)).save("a.png")
    Path("a.txt").write_text("1 .5 .5 .2 .2\n")
    Path("list.txt").write_text("a.png\n")
    Image.new("RGB", (8, 6)).save("b.png")
    Path("voc.txt").write_text("b.png\n")
    Path("obj.names").write_text("cat\ndog\n")
    Path("words.tree").write_text("a -1\nb -1\nc 0\nd 0\n")
    Path("weighted.cfg").write_text("\n".join(_WEIGHTED.split()))


def cfg(content):
    Path("model.cfg").write_bytes(content)
    model = open_model("model.cfg")
    json.dumps(summarise(model.network, model.header))
    reader = RecipeReader(model.network)
    schedule = reader.schedule().lasting(20)
    assert all(0 <= schedule.rate(iteration) < np.inf for iteration in (1, 10, 20))
    reader.augmentation()
    for layer in model.network.layers:
        reader.read(Updating, layer)
    reader.report(str)


def data(content):
    Path("obj.data").write_bytes(content)
    DataFile("obj.data").count("classes", 20)
    names = read_names("obj.data")
    assert all(read_dataset("obj.data", names, key).samples for key in ("valid", "train"))


def labels(content):
    Path("a.txt").write_bytes(content)
    rows = read_labels(Path("a.txt"), 80)
    assert np.isfinite(rows).all()
    assert ((rows[:, 0] < 80) & (rows[:, [0, 3, 4]] >= 0).all(axis=1)).all()
    assert 0 <= find_anchors(read_dataset("list.txt", None), 2, (416, 416)).average_iou <= 1


def coco(content):
    Path("instances.json").write_bytes(content)
    dataset = read_dataset("instances.json", ["cat", "dog"])
    assert all(np.isfinite(sample.labels).all() for sample in dataset.samples)
    assert len(as_coco(dataset, [], []).image_ids) == len(dataset.samples)


def yaml(content):
    Path("data.yaml").write_bytes(content)
    assert read_dataset("data.yaml", read_names("data.yaml")).samples


def xml(content):
    """As Pascal VOC's file of a picture, or else as CVAT's."""
    Path("b.xml").write_bytes(content)
    dataset = read_dataset("b.xml" if b"<annotations" in content else "voc.txt", ["cat", "dog"])
    assert all(np.isfinite(sample.labels).all() for sample in dataset.samples)


def weights(content):
    Path("model.weights").write_bytes(content)
    partial = len(content) < 80
    model = open_model("weighted.cfg", "model.weights", partial=partial)
    write_weights("saved.weights", model.header, model.network.stored, model.arrays)
    assert Path("saved.weights").read_bytes().startswith(content)


def seeds():
    """Good inputs, for each reader."""
    layers = [path.read_bytes() for path in sorted((Path(__file__).parent / "corpus").glob("*/*.cfg"))]
    headers = [struct.pack("<3iQ", 0, 2, 5, 9), struct.pack("<3iQ", 0, 2, 0, 9), struct.pack("<4i", 1001, 1, 0, 9)]
    recipes = [layers[0].replace(b"[net]", f"{_TRAINING}{policy}".replace(" ", "\n").encode()) for policy in _POLICIES]
    return {
        cfg: [*layers, *recipes, _TREE],
        data: [b"classes=2\nnames = obj.names\ntrain=list.txt\nvalid=list.txt\ndifficult=list.txt\n"],
        labels: [b"0 0.5 0.5 0.25 0.1\r\n1 .1 .9 1e-2 1\n1 .3 .3 .4 .6 .2 .7\n"],
        coco: [json.dumps(_COCO).encode()],
        yaml: [b"path: .\ntrain: [list.txt]\nval: list.txt\nnc: 2\nnames:\n  0: cat\n  1: dog\n"],
        xml: [_VOC.replace(b"><", b">\n<"), _CVAT.replace(b"><", b">\n<")],
        weights: [header + np.ones(count, "<f4").tobytes() for header in headers for count in (12, 27, 29)],
    }
