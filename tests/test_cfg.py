"""Cfgs as people write them, and as they get them wrong."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import darknet_py as dn
from darknet_py.model import open_model
from tests.support import SHARED, ignore_warnings, needs_corpus, run, write_cfg, write_model

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "upper case": lambda text: text.upper().encode(),
    "indented": lambda text: text.replace("\n", "\n \t").replace("=", " = ").encode(),
    "trailing comments": lambda text: text.replace("\n", " # one, two\n").encode(),
    "semicolon comments": lambda text: text.replace("\n", "\n; note=1\n").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "utf-8 comment": lambda text: f"# 模型 \u2028 größe\n{text}".encode(),
    "latin-1 comment": lambda text: f"# größe\x85x\n{text}".encode("latin-1"),
    "aliases": lambda text: text.replace("[net]", "[network]").replace("[convolutional]", "[conv]").encode(),
    "numbers with tails": lambda text: text.replace("filters=14", "filters=14.5y").encode(),
    "trailing comma in anchors": lambda text: text.replace("14,10", "14,10,").encode(),
}


@ignore_warnings
@pytest.mark.parametrize("how", SAVED_AS)
def test_gives_the_clean_files_result(how):
    cfg, weights = write_model()
    Path("other.cfg").write_bytes(SAVED_AS[how](cfg.read_text()))
    x = torch.rand(1, 3, 32, 32)
    assert torch.equal(dn.load("other.cfg", weights)(x), dn.load(cfg, weights)(x))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("[conv] activation=leeky", r"model.cfg:6: .*leeky.*would have used relu.*Did you mean leaky\?"),
        ("[convolutionl]", r"model.cfg:5: .*Did you mean convolutional\?"),
        ("[conv] filters=3 grups=3", r"model.cfg:7: .*grups.*Did you mean groups=\?"),
        ("[conv] stride=1 strideW=2", r"model.cfg:7: .*strideW"),
        ("[conv] batch_normalise=1", r"model.cfg:6: .*Did you mean batch_normalize=\?"),
        ("[conv] filters:4", r"model.cfg:6: .*Did you mean filters=\?"),
        ("[conv] stride=2,1", r"model.cfg:6: .*one number"),
        ("[conv] filters=25 [yolo] from=0", r"model.cfg:8: .*from"),
        ("[conv] filters=255 [yolo] classes=3 num=3", r"model.cfg:7: .*needs filters=24 in the layer on line 5"),
        ("[conv] filters=25 [yolo] mask=1", r"model.cfg:8: .*0 to 0"),
        ("[conn] output=9 [detection] coords=4 side=2", r"model.cfg:7: .*needs output=24"),
        ("[conv] [route] layers=-2", r"model.cfg:7: .*use -1 to 0"),
        ("[conv] [route]", r"model.cfg:6: .*needs layers="),
        ("[conv] [maxpool] stride=2 [route] layers=0,1 [conv]", r"model.cfg:8: .*32x32x1 and 16x16x1"),
        ("[conv] filters=4 groups=2", r"model.cfg:7: .*3 input channels"),
        ("[conv] size=3 dilation=2", r"model.cfg:7: .*pad=1"),
        ("[conv] size=33", r"model.cfg:5: .*does not fit"),
        ("[conv] filters=0", r"model.cfg:6: .*1 to"),
        ("[softmax] tree=data/none.tree", r"model.cfg:6: .*none.tree"),
        ("[conv] filters=2000000000", r"model.cfg:5: .*limit"),
        ("[conv] filters=99999999999999999999", r"model.cfg:6: .*limit"),
        ("[upsample] stride=1000 [upsample]", r"model.cfg:5: .*limit"),
        ("[conv] filters=30000 " * 4, r"limit of [\d,]+ bytes of weights"),
        ("[dropout] " * 5001, r"limit of 5000 layers"),
        ("", r"no layers"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_line_and_the_cure(layers, message):
    with pytest.raises(dn.DarknetError, match=message):
        open_model(write_cfg(layers))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no sections"),
        (b"classes=1\n", r"model.cfg:1: a cfg starts with \[net\]"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (b"\0\0\0\0\2\0\0\0", "swapped"),
        (b"[conv]\n", r"model.cfg:1: .*starts with \[net\]"),
        (b"[net]\n[conv]\n", "needs width="),
        (b"[net]\nwidth=1000000\nheight=8\nchannels=3\n[conv]\n", "model.cfg:2: .*16,384"),
        (b"[net]\n" + b"#" * (2 << 20), "limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_other_files_are_named(content, message):
    Path("model.cfg").write_bytes(content)
    with pytest.raises(dn.DarknetError, match=message):
        open_model("model.cfg")


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("[conv] Filters=2", "model.cfg:6: .*would ignore Filters"),
        ("[conv] activation=leaky#x", "model.cfg:6: .*comment"),
        ("[conv] activation=Leaky", "model.cfg:6: .*Leaky"),
        ("[conv] activation=silu", "model.cfg:6: .*swish"),
        ("[conv] [route] layers=-1#a,b", "model.cfg:7: .*commas"),
        ("[conv] [route] layers=-1,", "model.cfg:7: .*empty item"),
        ("[conv]#first", "model.cfg:5: .*nothing after it"),
        ("[conv] batch_normalize=true", "model.cfg:6: .*reads as 0"),
        ("[conv] size=", "model.cfg:6: .*no value"),
        ("[conv] colour=red", "model.cfg:6: .*unknown key colour"),
        ("[conv] filters=25 [yolo] ignore_tresh=.5", r"Did you mean ignore_thresh=\?"),
    ],
)
def test_warns_where_darknet_would_differ(layers, message):
    with pytest.warns(dn.DarknetWarning, match=message) as caught:
        open_model(write_cfg(layers))
    assert caught[0].filename == __file__


def test_the_first_of_two_values_wins():
    with pytest.warns(dn.DarknetWarning, match="model.cfg:3: width is set twice"):
        assert open_model(write_cfg("[conv]", "width=32 width=64 height=8 channels=3")).network.size == (32, 8)


def test_training_keys_and_comments_after_numbers_are_quiet():
    layers = "[conv] filters=25#testing stopbackward=1 [yolo] max_delta=5 resize=1.5 iou_loss=ciou"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert open_model(write_cfg(layers, "width=8 height=8 channels=3 mosaic=1 B1=.9")).network.classes == 20
    assert caught == []


def test_route_groups_split_each_source():
    x = np.arange(4).reshape(4, 1, 1)
    layers = "[dropout] [upsample] stride=1 scale=10 [route] layers=0,1 groups=2 group_id=1"
    assert run(layers, x).ravel().tolist() == [2, 3, 20, 30]


def test_darknets_reorg_needs_a_stride():
    with pytest.raises(dn.DarknetError, match=r"model.cfg:5: .*stride="):
        dn.load(write_cfg("[reorg]"), dialect="alexeyab")


@needs_corpus
@ignore_warnings
@pytest.mark.parametrize("cfg", sorted(SHARED.glob("foreign/*.cfg")), ids=lambda path: path.stem)
def test_foreign_cfg_is_refused_at_its_line_unless_we_know_its_dialect(cfg):
    heads = {"mcmot": 3, "yolov4_csp_x": 3, "yolor_csp": 3, "yolor_p6": 4, "yolov4-tiny": 2}
    if known := [count for ending, count in heads.items() if cfg.stem.endswith(ending)]:
        assert [len(open_model(cfg).network.heads)] == known
    else:
        with pytest.raises(dn.DarknetError, match=re.escape(cfg.name) + r":\d+: "):
            open_model(cfg)
