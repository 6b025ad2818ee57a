import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py import zoo
from darknet_py.datasets.classes import read_names
from darknet_py.datasets.reading import read_dataset
from darknet_py.evaluate import Evaluation
from darknet_py.evaluate.coco_ap import coco_scores
from tests.support import cli, not_on_windows, picture, write_model

COCO_NAMES = read_names(zoo.FOLDER / "coco.names")


@pytest.fixture
def data():
    for folder in ("set/images", "set/labels"):
        Path(folder).mkdir(parents=True)
    for name in "ab":
        Image.fromarray(picture()).save(f"set/images/{name}.png")
    Path("set/labels/a.txt").write_text("\ufeff1 0.5 0.5 0.25 0.5\r\n\r\n", encoding="utf-8")
    Path("set/images/b.txt").write_text("0.0\t.5 .5 1 1")
    Path("set/list.txt").write_text("images\\a.png\nset/images/b.png\n")
    Path("set/obj.data").write_text("valid = list.txt\n")


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("source", ["set", "set/images", "set/list.txt", "set/obj.data"])
def test_every_kind_of_data_set(source):
    labels = [sample.labels.tolist() for sample in read_dataset(source, ["x", "y"]).samples]
    assert labels == [[[1, 0.5, 0.5, 0.25, 0.5]], [[0, 0.5, 0.5, 1, 1]]]


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0,5 0,5 0,1 0,1", "five numbers"),
        ("0 .5 .5 .1 .1 .9", "five numbers"),
        ("2 .5 .5 .1 .1", "from 0 to 1,"),
        ("0 32 24 10 10", "fractions"),
        ("0 nan .5 .1 .1", "fractions"),
    ],
)
def test_a_malformed_label_names_its_file_and_line(line, message):
    Path("set/labels/a.txt").write_text(f"0 .5 .5 .1 .1\n{line}\n")
    with pytest.raises(dn.DarknetError, match=f"a.txt:2: .*{message}"):
        read_dataset("set", ["x", "y"])


@pytest.mark.usefixtures("data")
def test_missing_labels_are_counted_and_plots_are_saved(capsys):
    model = write_model()
    Path("model.names").write_text("$5 \\frac{$\n狐\n", encoding="utf-8")
    Path("set/images/b.txt").unlink()
    with pytest.warns(dn.DarknetWarning, match="1 of 2 pictures have no label file"):
        assert read_dataset("set", None).missing_labels == 1
    Path("set/images/b.txt").write_text("0 .5 .5 1 1")
    status, out, _ = cli(capsys, "eval", *model, "--data", "set", "--output", "plots")
    assert (status, "best F1" in out) == (0, True)
    assert [Image.open(path).format for path in Path("plots").glob("*.png")] == ["PNG", "PNG"]
    for path in ("set/images/b.txt", "set/labels/a.txt"):
        Path(path).unlink()
    assert "2 of 2 pictures have no label file" in cli(capsys, "eval", *model, "--data", "set")[2]


@pytest.mark.usefixtures("data")
@not_on_windows("Wine makes no symbolic links")
def test_a_folder_has_its_linked_subfolders_once_and_not_its_hidden_ones():
    Path("set/images/.ipynb_checkpoints").mkdir()
    Image.fromarray(picture()).save("set/images/.ipynb_checkpoints/a-checkpoint.png")
    Path("set/images/again").symlink_to(".")
    Path("top").mkdir()
    Path("top/linked").symlink_to("../set")
    assert [sample.image.name for sample in read_dataset("top", ["x", "y"]).samples] == ["a.png", "b.png"]


def write_coco(categories, used, **changes):
    """`categories` maps ids to names, and `used` lists the category of each object."""
    Image.fromarray(picture()).save("a.png")
    content = {
        "images": [{"id": 7, "file_name": "a.png", "width": 64, "height": 48}],
        "categories": [{"id": n, "name": name, "supercategory": "pets"} for n, name in categories.items()],
        "annotations": [{"id": n, "image_id": 7, "category_id": c, "bbox": [8, 6, 16, 12]} for n, c in enumerate(used)],
    }
    Path("truth.json").write_text(json.dumps(content | changes))
    return "truth.json"


@pytest.mark.parametrize(
    ("categories", "names", "classes"),
    [
        ({1: "Cat", 2: "Guide_dog"}, ["guide dog", "cat"], [1, 0]),
        ({1: "a", 2: "A"}, ["A", "a"], [1, 0]),
        ({1: "Katze", 2: "Hund"}, ["cat", "dog"], [0, 1]),
        ({1: "1", 2: "2"}, ["0", "1"], [0, 1]),
        ({0: "pets", 1: "cat", 2: "dog"}, ["0", "1"], [0, 1]),
        ({0: "pets", 1: "cat", 2: "dog"}, None, [0, 1]),
        ({1: "cat", 2: "dog", 3: "unused", 4: "too"}, ["dog", "fox", "cat"], [2, 0]),
        ({1: "potted plant", 2: "motorcycle"}, COCO_NAMES, [58, 3]),
    ],
)
def test_coco_categories_become_classes(categories, names, classes):
    assert read_dataset(write_coco(categories, [1, 2]), names).samples[0].labels[:, 0].tolist() == classes


@pytest.mark.parametrize(
    ("categories", "names"), [({1: "helmet", 2: "vest"}, COCO_NAMES), ({1: "kitten", 2: "dog"}, ["dog", "cat"])]
)
def test_coco_categories_that_may_be_other_classes_are_refused(categories, names):
    with pytest.raises(dn.DarknetError, match=f"such as {categories[1]}"):
        read_dataset(write_coco(categories, [1, 2]), names)


@pytest.mark.parametrize(("ids", "message"), [([7, 7], "share an id"), (["7"], "no annotation's image_id")])
def test_coco_ids_that_do_not_pair_up_are_refused(ids, message):
    images = [{"id": n, "file_name": "a.png", "width": 64, "height": 48} for n in ids]
    with pytest.raises(dn.DarknetError, match=message):
        read_dataset(write_coco({1: "cat"}, [1], images=images), ["cat"])


def test_coco_numbers_as_text_are_numbers():
    item = {"image_id": 7, "category_id": 1, "bbox": ["16", "12", "32", "24"], "iscrowd": "0"}
    assert read_dataset(write_coco({1: "cat"}, [], annotations=[item]), None).samples[0].labels.tolist() == [
        [0, *[0.5] * 4]
    ]
    with pytest.raises(dn.DarknetError, match="annotation 2 needs a bbox"):
        read_dataset(write_coco({1: "cat"}, [], annotations=[item, item | {"bbox": None}]), None)


@pytest.mark.parametrize("image", [7, "photo-7"])
def test_an_annotation_with_id_0_can_be_found(image):
    truth = Path(write_coco({1: "cat"}, [1]))
    truth.write_text(truth.read_text().replace('id": 7', f'id": {json.dumps(image)}'))
    found = dn.Detections(np.float32([[8, 6, 24, 18]]), np.float32([0.9]), np.array([0]), (64, 48), ("cat",))
    evaluation = Evaluation(read_dataset(truth, ["cat"]), [found], ("cat",))
    assert coco_scores(evaluation)["ap"] == pytest.approx(1)
