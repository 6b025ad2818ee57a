from pathlib import Path

import pytest

import darknet_py as dn
from tests.support import ROOT, write_model


@pytest.mark.parametrize(
    "content", [b"fox\nsnow owl\n", b"fox\r\nsnow owl", b"\xef\xbb\xbffox\nsnow owl\n\n\n", b" fox \n\tsnow owl\n"]
)
def test_a_names_file_as_people_save_it(content):
    Path("model.names").write_bytes(content)
    assert dn.Detector(*write_model()).names == ("fox", "snow owl")


def test_given_names_win_and_a_data_file_points_to_them():
    Path("model.names").write_text("a\nb\n")
    Path("data").mkdir()
    Path("data/obj.txt").write_text("狐\nowl\n", encoding="utf-8")
    Path("data/obj.data").write_text("classes= 2\r\n# names = old.names\r\nnames = data\\obj.txt\r\n")
    for names in ("data/obj.data", Path("data/obj.txt"), ["狐", "owl"]):
        assert dn.Detector(*write_model(), names=names).names == ("狐", "owl")


@pytest.mark.parametrize("count", [1, 3])
def test_a_list_of_another_length_is_refused(count):
    Path("model.names").write_text("sheep\n" * count)
    with pytest.raises(dn.DarknetError, match=f"model.names has {count} names, but model.cfg has 2 classes"):
        dn.Detector(*write_model())


def test_a_blank_line_does_not_shift_a_classifiers_names():
    Path("model.names").write_text("\nfox\nowl\n")
    with pytest.raises(dn.DarknetError, match=r"model\.names:1: a blank line"):
        dn.Classifier(*write_model("[conv] filters=2 [avgpool] [softmax]"))


@pytest.mark.parametrize(
    "line", ['names = "my list.txt"', "names=my list.txt\t# mine", "names=\nNames=my list.txt ; x"]
)
def test_a_data_file_as_people_type_it(line):
    Path("my list.txt").write_text("fox\nowl\n")
    Path("obj.data").write_text(line)
    assert dn.Detector(*write_model(), names="obj.data").names == ("fox", "owl")


def test_coco_is_only_for_known_models():
    cfg = ROOT / "cfg" / "yolov4-tiny.cfg"
    dn.load(cfg).save_weights("mine.weights")
    assert dn.Detector(cfg, "mine.weights").names[:2] == ("0", "1")
    Path("mine.weights").rename("yolov4-tiny.weights")
    assert dn.Detector(cfg, "yolov4-tiny.weights").names[:2] == ("person", "bicycle")
    Path("edited.cfg").write_text(cfg.read_text().replace("max_batches=2000200", "max_batches=6000"))
    assert dn.Detector("edited.cfg", "yolov4-tiny.weights").names[:2] == ("0", "1")
