"""Data sets as labelling tools export them, and as we write them."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pycocotools.coco
import pytest
import supervision
from PIL import Image

import darknet_py as dn
from darknet_py import zoo
from darknet_py.datasets.classes import read_names
from darknet_py.datasets.data_file import DataFile
from darknet_py.datasets.reading import class_in_path, read_dataset
from darknet_py.datasets.samples import Sample
from darknet_py.support.paths import PathFinder
from darknet_py.train.trainer import train
from tests.layouts import LAYOUTS, Layouts, write
from tests.support import SHARED, cli, ignore_warnings, needs_corpus, picture, write_model
from tests.test_video import write_video

NAMES = ["square", "circle"]
BRIEFLY = {"iterations": 1, "batch": 2, "size": (32, 32), "output": "run"}


@pytest.fixture
def splits():
    Path("raw").mkdir()
    samples = []
    for n in range(5):
        Image.fromarray(picture(seed=n)).save(path := Path(f"raw/{n}.png"))
        samples.append(Sample(path, np.float32([[0, 0.25, 0.5, 0.25, 0.5], [1, 0.6, 0.3 + n / 10, 0.1, 0.2]])))
    return {"train": samples[:3], "valid": samples[3:]}


def assert_same(dataset, samples):
    assert [sample.image.name for sample in dataset.samples] == [sample.image.name for sample in samples]
    for found, expected in zip(dataset.samples, samples, strict=True):
        np.testing.assert_allclose(found.labels, expected.labels, atol=1e-6)


@ignore_warnings
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_export_is_read_as_it_is_unpacked(layout, splits):
    getattr(Layouts(splits, NAMES, "set"), layout)()
    assert_same(read_dataset("set", NAMES), splits["valid"])
    said = []
    result = train("shapes", data="set", **BRIEFLY, say=said.append)
    assert read_names(result.files.names) == sorted(NAMES)
    is_split = not layout.startswith("label")
    assert f"Training: {3 if is_split else 2} pictures" in "".join(said)
    assert result.has_validation == is_split == ("no validation set" not in "".join(said))


@needs_corpus
@ignore_warnings
@pytest.mark.parametrize("layout", LAYOUTS)
def test_bccd_has_the_same_labels_in_every_format(layout):
    names = read_names(SHARED / "datasets/bccd/bccd.names")
    splits = {split: read_dataset(SHARED / "datasets/bccd", names, split).samples[:25] for split in ("train", "valid")}
    getattr(Layouts(splits, names, "set"), layout)()
    assert_same(read_dataset("set", names), splits["valid"])


def test_splits_are_chosen_and_a_missing_one_is_named(splits, capsys):
    Layouts(splits, NAMES, "set").roboflow_yolo()
    assert_same(read_dataset("set/valid/images", NAMES), splits["valid"])
    assert json.loads(cli(capsys, "eval", "shapes", "--data", "set", "--split", "train", "--json")[1])["images"] == 3
    assert "split test are not there" in cli(capsys, "eval", "shapes", "--data", "set", "--split", "test")[2]
    assert train("shapes", data="set/train", valid="set/valid", **BRIEFLY).has_validation


def test_each_folder_has_its_own_class_list(splits):
    for folder, split, order in (("a", "train", NAMES), ("b", "valid", NAMES[::-1])):
        layouts = Layouts(splits, NAMES, "set")
        layouts.order = order
        layouts._yolo(split, folder, folder)
        write(f"set/{folder}/classes.txt", *order)
    assert_same(read_dataset("set", NAMES), splits["train"] + splits["valid"])


def test_a_known_model_keeps_what_it_knows_of_classes_in_another_order(splits):
    Layouts(splits, NAMES, "set").label_studio_yolo()
    write("set/classes.txt", *sorted(dn.Detector("shapes").names))
    files = train("shapes", data="set", output="run", iterations=1, batch=2, learning_rate=1e-9).files
    found, expected = (dn.Detector(*model)(zoo.DEMO_PICTURE, 0.5) for model in ([files.cfg, files.last], ["shapes"]))
    assert sorted(row.name for row in found) == sorted(row.name for row in expected)


@pytest.mark.parametrize("layout", ["roboflow_voc", "roboflow_coco", "cvat_xml"])
def test_a_picture_that_was_turned_since_it_was_labelled_is_refused(layout, splits):
    getattr(Layouts(splits, NAMES, "set"), layout)()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(picture()).save(next(Path("set").rglob("4.png")), exif=exif)
    with pytest.raises(dn.DarknetError, match="as 64x48, but upright it is 48x64"):
        read_dataset("set", NAMES)


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("names: [no, 010, 'a: b']", ["no", "010", "a: b"]),
        ("names:\n  1: b\n  0: a", ["a", "b"]),
        ("names: {1: a, 2: b}", "each number from 0"),
        ("nc: 3\nnames: [a, b]", "nc is not the number"),
        ("names: " + "[" * 100_000, "not valid YAML"),
        ("names: &a [*a, *a]", "must be a list|not valid YAML"),
    ],
    ids=range(6),
)
def test_names_in_yaml(text, result):
    write("names.txt", text)
    if isinstance(result, list):
        assert read_names("names.txt") == result
    else:
        with pytest.raises(dn.DarknetError, match=result):
            read_names("names.txt")


def test_xml_entities_cannot_fill_the_memory(splits):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    write("raw/0.xml", f'<!DOCTYPE annotation [<!ENTITY e0 "text">{entities}]><annotation>&e10;</annotation>')
    write("list.txt", "raw/0.png")
    with pytest.raises(dn.DarknetError, match="cannot be read as Pascal VOC"):
        read_dataset("list.txt", None)


def test_a_moved_path_needs_exactly_one_reading():
    for path in ("project/a/x.jpg", "project/x.jpg", "project/b/y.jpg"):
        write(path)
    with pytest.warns(dn.DarknetWarning, match="is taken to be"):
        assert PathFinder(Path("project/list.txt")).find("C:\\old\\b\\y.jpg") == Path("project/b/y.jpg")
    with pytest.raises(dn.DarknetError, match="could now be"):
        PathFinder(Path("project/list.txt")).find("/old/a/x.jpg")
    finder = PathFinder(Path("project/list.txt"))
    assert (finder.find("b/y.jpg"), finder.find("b/x.jpg")) == (Path("project/b/y.jpg"), None)


@ignore_warnings
@pytest.mark.parametrize(
    ("old", "expected"),
    [("/content/drive/gone", "project/backup"), ("Q:\\yolo", "project/backup"), ("project", "project/backup")],
)
def test_a_moved_project_saves_where_it_now_lies(old, expected):
    write("project/train.txt")
    write("project/obj.data", f"train={old}/train.txt", f"backup={old}\\backup")
    assert DataFile("project/obj.data").output_folder("backup", "backup") == Path(expected)


@pytest.mark.parametrize("name", ["model.cfg", "obj.data", "data.yaml", "classes.txt"])
def test_utf_16_is_named(name):
    Path(name).write_text("[net]\nnames=a", encoding="utf-16")
    with pytest.raises(dn.DarknetError, match="UTF-16"):
        dn.load(name) if name == "model.cfg" else read_names(name)


def test_a_class_never_comes_from_a_folder_that_only_contains_its_name():
    names, root = ["cat", "dog"], Path("cat/vacation")
    root.mkdir(parents=True)
    assert [class_in_path(root / path, root, names) for path in ("dog/cat.png", "a/dog_1.png", "dog/a/1.png")] == [
        1
    ] * 3
    with pytest.raises(dn.DarknetError, match="no class name"):
        class_in_path(root / "location/1.png", root, names)


def test_a_classifier_takes_its_classes_from_folders(splits):
    for folder in ("train/train", "train/bus", "val/train", "val/bus"):
        shutil.copytree("raw", f"set/{folder}")
    result = train(*write_model("[conv] filters=2 size=1 [avgpool] [softmax]"), data="set", **BRIEFLY)
    assert (read_names(result.files.names), result.has_validation) == (["bus", "train"], True)


def test_darknets_commands_have_its_defaults(splits, capsys):
    write("data/train.txt", *Layouts(splits, NAMES, ".")._yolo("valid", "obj", "obj"))
    write("data/names.list", "left", "right")
    write("obj.data", "classes=2")
    status, out, _ = cli(capsys, "detector", "map", "obj.data", *write_model())
    assert (status, "name = right" in out) == (0, True)


@pytest.mark.parametrize("kind", ["yolo", "coco", "voc"])
def test_a_written_data_set_is_clean_and_others_open_it(kind, capsys):
    write_video("clip.mp4", frames=2)
    Path("other").mkdir()
    command = [
        "detect",
        "shapes",
        zoo.DEMO_PICTURE,
        shutil.copy(zoo.DEMO_PICTURE, "other"),
        "clip.mp4",
        "--dataset",
        "set",
        "--format",
        kind,
    ]
    assert cli(capsys, *command)[0] == 0
    assert "may have been corrected" in cli(capsys, *command)[2]
    assert not Path("predictions").exists()
    assert Path("set/images/shapes-2.jpg").read_bytes() == zoo.DEMO_PICTURE.read_bytes()
    facts = json.loads(cli(capsys, "eval", "shapes", "--data", "set", "--json")[1])
    assert facts["images"] == 4
    assert facts["tp"] >= 2 * len(dn.Detector("shapes")(zoo.DEMO_PICTURE))

    expected = dn.Detector("shapes")(zoo.DEMO_PICTURE)
    if kind == "coco":
        assert len(pycocotools.coco.COCO("set/annotations.json").getAnnIds(imgIds=1)) == len(expected)
    theirs = {
        "yolo": lambda: supervision.DetectionDataset.from_yolo("set/images", "set/labels", "set/data.yaml"),
        "coco": lambda: supervision.DetectionDataset.from_coco("set/images", "set/annotations.json"),
        "voc": lambda: supervision.DetectionDataset.from_pascal_voc("set/images", "set/Annotations"),
    }[kind]()
    (found,) = (labels for path, labels in theirs.annotations.items() if Path(path).name == "shapes.jpg")
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.51)
    assert [theirs.classes[n] for n in found.class_id] == [row.name for row in expected]


def test_eval_saves_each_pictures_mistakes(capsys):
    cli(capsys, "detect", "shapes", zoo.DEMO_PICTURE, zoo.DEMO_PICTURE, "--dataset", "set")
    first, *others = Path("set/labels/shapes.txt").read_text().splitlines()
    write("set/labels/shapes.txt", *others, "5 0.02 0.02 0.03 0.03")
    assert cli(capsys, "eval", "shapes", "--data", "set", "--output", "report")[0] == 0
    worst, best = csv.DictReader(Path("report/mistakes.csv").read_text(encoding="utf-8-sig").splitlines())
    names = dn.Detector("shapes").names
    assert (worst["false classes"], worst["missed classes"]) == (f"1 {names[int(first[0])]}", f"1 {names[5]}")
    assert (best["false"], best["missed"]) == ("0", "0")
    assert [path.name for path in Path("report/worst").iterdir()] == ["01-shapes.jpg"]
