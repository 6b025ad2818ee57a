"""The pictures, labels, crops and COCO JSON that `detect` saves."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.pictures import drawing
from tests.support import (
    cli,
    not_on_windows,
    picture,
    write_model_and_pictures,
)


@pytest.fixture
def model():
    return write_model_and_pictures()


def test_labels_crops_and_coco_agree_with_the_json(model, capsys):
    Path("model.names").write_text('../"ûp"\n狐/owl\n', encoding="utf-8")
    shutil.copy("in/0.png", "000042.png")
    _, out, _ = cli(
        capsys,
        "detect",
        *model,
        "000042.png",
        "--json",
        "--labels",
        "--crops",
        "--coco",
        "c.json",
        "--classes",
        "狐/owl",
    )
    found = json.loads(out)["detections"]
    assert {row["name"] for row in found} == {"狐/owl"}
    x1, y1, x2, y2 = found[0]["xyxy"]
    label = np.loadtxt("predictions/000042.txt")[0] * [1, 64, 48, 64, 48]
    assert label == pytest.approx([1, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], abs=0.02)
    record = json.loads(Path("c.json").read_text())[0]
    assert (record["image_id"], record["bbox"]) == (42, pytest.approx([x1, y1, x2 - x1, y2 - y1], abs=0.02))
    assert len(os.listdir("predictions/crops/狐%2Fowl")) == len(found)
    cli(capsys, "detect", *model, "000042.png", "--crops")
    assert sorted(os.listdir("predictions/crops")) == ["%2E.%2F%22ûp%22", "狐%2Fowl"]


@not_on_windows("needs a named pipe and POSIX permissions")
def test_coco_results_replace_neither_annotations_nor_a_pipe_and_keep_permissions(model, capsys):
    Path("truth.json").write_text('{"annotations": []}')
    assert cli(capsys, "detect", *model, "in", "--coco", "truth.json")[0] == 1
    assert Path("truth.json").read_text() == '{"annotations": []}'
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        piped = pool.submit(Path("pipe").read_text)
        cli(capsys, "detect", *model, "in", "--coco", "pipe")
    Path("private.json").touch(0o600)
    cli(capsys, "detect", *model, "in", "--coco", "private.json")
    assert (Path("pipe").is_fifo(), Path("private.json").stat().st_mode & 0o777) == (True, 0o600)
    assert piped.result() == Path("private.json").read_text() != ""


def test_a_name_without_a_font_is_spelt_out(monkeypatch):
    monkeypatch.setattr(drawing, "_SYSTEM_FONTS", ())
    assert drawing._lettering("狐 a", 12)[0] == "\\u72d0 a"


def test_existing_labels_and_other_peoples_pictures_are_kept(model, capsys):
    Path("out").mkdir()
    Path("out/0.txt").write_text("mine")
    shutil.copy("in/2.png", "out/1.png")
    status, _, err = cli(capsys, "detect", *model, "in", "--labels", "--output", "out")
    assert (status, "--overwrite" in err) == (1, True)
    assert Path("out/0.txt").read_text() == "mine"
    assert Path("out/1.png").read_bytes() == Path("in/2.png").read_bytes()
    assert cli(capsys, "detect", *model, "in", "--labels", "--output", "out", "--overwrite")[0] == 0
    assert sorted(os.listdir("out")) == ["0.png", "0.txt", "1-2.png", "1-2.txt", "1.png", "2.png", "2.txt"]
    assert Path("out/0.txt").read_text() != "mine"


def test_labels_saved_beside_their_pictures_have_their_names_and_so_do_coco_ids(model, capsys):
    cli(capsys, "detect", *model, "in/1.png", "--labels", "--coco", "c.json", "--output", "in")
    assert sorted(path.name for path in Path("in").glob("1*")) == ["1-2.png", "1.png", "1.txt"]
    assert {record["image_id"] for record in json.loads(Path("c.json").read_text())} == {1}


def test_drawing_leaves_the_kept_picture_and_crops_clean_and_saves_no_metadata(model, capsys):
    Image.fromarray(picture(400, 300)).save("a.png", icc_profile=b"private")
    (found,) = dn.Detector(*model).stream("a.png", keep_pictures=True)
    assert not np.array_equal(found.draw(), picture(400, 300))
    np.testing.assert_array_equal(found.picture(), picture(400, 300))
    cli(capsys, "detect", *model, "a.png", "--crops", "--output", "drawn")
    cli(capsys, "detect", *model, "a.png", "--crops", "--output", "plain", "--no-save")
    crops = [[path.read_bytes() for path in sorted(Path(name).glob("crops/*/*"))] for name in ("drawn", "plain")]
    assert crops[0] == crops[1] != []
    assert list(Image.open("drawn/a.png").info) == ["comment"]


def test_boxes_drawing_and_labels_share_the_upright_frame(model, capsys):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture(320, 400))).save("phone.png", exif=exif)
    Image.fromarray(picture(320, 400)).save("upright.png")
    cli(capsys, "detect", *model, "phone.png", "upright.png", "--labels")
    for suffix in ("png", "txt"):
        assert Path(f"predictions/phone.{suffix}").read_bytes() == Path(f"predictions/upright.{suffix}").read_bytes()


def test_notebooks_and_supervision(model):
    found = dn.Detector(*model)("in/0.png")
    assert found._repr_png_().startswith(b"\x89PNG")
    converted = found.to_supervision()
    np.testing.assert_array_equal(converted.xyxy, found.xyxy)
    assert converted["class_name"].tolist() == [row.name for row in found]


def test_a_box_of_any_small_size_is_drawn():
    for x, y, width, height in np.random.default_rng(0).uniform([40, 40, 1, 1], [41, 41, 7, 7], (1000, 4)).tolist():
        image = drawing.draw(Image.new("RGB", (60, 60)), [(0, "", 1, (x, y, x + width, y + height))], enlarge=False)
        assert image.getpixel((round(x + width / 2), round(y + height))) == drawing.colour(0)
