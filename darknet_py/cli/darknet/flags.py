"""The flags of Darknet's own commands."""

import argparse
import os
from collections.abc import Sequence
from typing import Any

from darknet_py.support.defaults import LOOPBACK, THRESHOLD

ACTIONS = {
    "detector": ("test", "map", "valid", "recall", "demo", "train", "calc_anchors"),
    "classifier": ("predict",),
}
# Each with its type, which for a switch is None, its default, and what it does.
_FLAGS: dict[str, tuple[Any, Any, str]] = {
    "thresh": (float, THRESHOLD, "test, demo: the lowest score. map: for precision, recall and F1"),
    "ext_output": (None, False, "test, demo: also print each box's place"),
    "letter_box": (None, False, "test, demo: keep the aspect ratio"),
    "dont_show": (None, False, "no window opens, with or without it"),
    "out": (str, None, "test: save the results as JSON. valid: the start of the files' names"),
    "save_labels": (None, False, "test: save the results as each picture's label file"),
    "overwrite": (None, False, "test: let -save_labels replace label files"),
    "iou_thresh": (float, 0.5, "map: the overlap above which a detection is right"),
    "points": (int, 0, "map: 11 or 101 recalls in place of the whole curve"),
    "c": (int, 0, "demo: the camera's number"),
    "out_filename": (str, None, "demo: save the annotated video"),
    "prefix": (str, None, "demo: save each frame as PREFIX_00000001.jpg"),
    "json_file_output": (str, None, "demo: save the results as JSON"),
    "dontdraw_bbox": (None, False, "demo: leave the frames clean"),
    "time_limit_sec": (float, 0.0, "demo: stop after this many seconds"),
    "mjpeg_port": (int, -1, "demo: serve the frames on this port. train: serve the chart"),
    "json_port": (int, -1, "demo: serve the results on this port"),
    "listen": (str, LOOPBACK, "the address of those ports; 0.0.0.0 opens them to everyone on the network"),
    "map": (None, False, "train: measure mAP, which is done with or without it"),
    "clear": (None, False, "train: start the schedule anew"),
    "i": (int, None, "train: the GPU's number, or -1 for the CPU"),
    "gpus": (str, None, "train: the GPU's number"),
    "num_of_clusters": (int, 0, "calc_anchors: how many anchors"),
    "width": (int, 0, "calc_anchors: the network's width"),
    "height": (int, 0, "calc_anchors: the network's height"),
    "t": (int, 0, "predict: how many classes"),
}
_BENCH, _SHOW = "`darknet-py bench` times a model", "no window opens"
# Each with whether it takes a value, and why it does nothing.
WITHOUT_EFFECT = {
    "benchmark": (False, _BENCH),
    "benchmark_layers": (False, _BENCH),
    "show": (False, _SHOW),
    "show_imgs": (False, "training always saves samples"),
    "hier": (True, "AlexeyAB's Darknet does not use it either"),
    "s": (True, "`darknet-py detect --every N` skips frames"),
    "avgframes": (True, "in Darknet it only delays the window"),
    "mAP_epochs": (True, "mAP is measured on a schedule of its own"),
    "chart": (True, "the chart is saved with the weights"),
    "http_post_host": (True, "nothing is sent; read -json_port"),
}
_PLACEHOLDERS = {int: "N", float: "X", str: "TEXT"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    for flag, (kind, default, meaning) in _FLAGS.items():
        value: dict[str, Any] = {"type": kind, "metavar": _PLACEHOLDERS[kind]} if kind else {"action": "store_true"}
        parser.add_argument(f"-{flag}", default=default, help=meaning, **value)
    group = parser.add_argument_group("accepted, but without effect")
    for flag, (takes_value, reason) in WITHOUT_EFFECT.items():
        value = {"metavar": "X"} if takes_value else {"action": "store_true"}
        group.add_argument(f"-{flag}", default=None, help=reason, **value)


def as_detector_test(words: Sequence[str]) -> list[str] | None:
    """Darknet's `detect CFG WEIGHTS [IMAGE] -thresh X`, which is told from ours by a flag of Darknet's."""
    if not any(word.startswith("-") and word[1:] in (*_FLAGS, *WITHOUT_EFFECT) for word in words):
        return None
    data = "cfg/coco.data" if os.path.isfile("cfg/coco.data") else os.devnull
    return ["detector", "test", data, "-thresh", "0.24", *words]
