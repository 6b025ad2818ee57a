"""The commands and their options."""

import argparse
import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NoReturn

from darknet_py import __version__
from darknet_py.cli.darknet.flags import ACTIONS, add_flags, as_detector_test
from darknet_py.support.defaults import LOOPBACK, NMS, RECONNECT_SECONDS, THRESHOLD, TILE_OVERLAP
from darknet_py.support.urls import without_secrets

Group = argparse._ActionsContainer

_SOURCES = "pictures, folders, globs, list files, videos, stream URLs, a camera's number, or - for standard input"
_SIZE = re.compile(r"(\d+)(?:[xX](\d+))?")
_MODEL = "CFG WEIGHTS, or a known model's NAME such as yolov4-tiny"
_DATA = "a labelling tool's folder, or a .data, YAML, list or COCO JSON file"
_RUNNABLE = f"{_MODEL}, or a file from `export`"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(without_secrets(message))


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="darknet-py", description="Run Darknet .cfg and .weights models.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, operands: str, meaning: str, nargs: str = "+") -> argparse.ArgumentParser:
        usage = f"darknet-py {name} {operands} [options]"
        sub = commands.add_parser(name, help=summary, description=summary, usage=usage, allow_abbrev=False)
        sub.add_argument("operands", nargs=nargs, metavar=operands, help=meaning)
        sub.set_defaults(command=name, module=f"darknet.{name}" if name in (*ACTIONS, "partial") else name)
        return sub

    detect = command(
        "detect", "find objects in pictures and video", "CFG WEIGHTS SOURCE...", f"{_RUNNABLE}; then {_SOURCES}"
    )
    _add_thresholds(detect)
    detect.add_argument("--classes", metavar="A,B", help="keep only these names or numbers")
    detect.add_argument("--agnostic", action="store_true", help="let NMS remove boxes of other classes too")
    detect.add_argument("--bgr", action="store_true", help="as bgr= in Python; files and video know their own order")
    detect.add_argument("--tile", type=_tile, metavar="[WxH]", help="also search pieces (default size: the network's)")
    detect.add_argument(
        "--overlap", type=float, default=TILE_OVERLAP, metavar="F", help="between tiles (default: %(default)s)"
    )
    _add_letterbox(detect)
    _add_runtime(detect)
    detect.add_argument("--json", action="store_true", help="print one JSON object a line, and nothing else")
    detect.add_argument("--output", metavar="DIR", help="where to save (default: predictions)")
    detect.add_argument("--no-save", action="store_true", help="save no annotated pictures or video")
    detect.add_argument("--labels", action="store_true", help="save Darknet label files")
    detect.add_argument("--overwrite", action="store_true", help="replace label files that exist")
    detect.add_argument("--crops", action="store_true", help="save each object as a picture, in a folder per class")
    detect.add_argument("--coco", type=Path, metavar="F", help="save COCO results JSON")
    detect.add_argument(
        "--dataset", type=Path, metavar="DIR", help="save clean pictures and labels, for a labelling tool"
    )
    detect.add_argument("--format", choices=("yolo", "coco", "voc"), help="of --dataset (default: yolo)")
    detect.add_argument("--csv", type=Path, metavar="F", help="save a table with a row for each detection")
    video = detect.add_argument_group("video and cameras")
    video.add_argument("--every", type=int, default=1, metavar="N", help="take one frame or picture in N")
    video.add_argument("--track", action="store_true", help="give each object an id that it keeps")
    video.add_argument("--show", action="store_true", help="serve the annotated stream to a browser")
    video.add_argument(
        "--listen", type=_address, metavar="HOST:PORT", help="for --show (default: a free port on this machine only)"
    )
    video.add_argument("--all-frames", action="store_true", help="let a live source fall behind, and skip no frame")
    video.add_argument(
        "--reconnect",
        type=float,
        default=RECONNECT_SECONDS,
        metavar="S",
        help="seconds to try a lost source (default: %(default)g)",
    )

    score = command("eval", "score a detector against labelled pictures", "CFG WEIGHTS", _RUNNABLE)
    score.add_argument("--data", required=True, metavar="F", help=_DATA)
    score.add_argument("--split", metavar="S", help="train, valid or test (default: valid, or the only one)")
    score.add_argument("--images", metavar="DIR", help="where a COCO JSON's pictures are, if not near it")
    score.add_argument("--iou", type=float, default=0.5, metavar="T", help="overlap that counts (default: 0.5)")
    score.add_argument(
        "--points", type=int, default=0, metavar="N", help="11 or 101 recalls (default: the whole curve)"
    )
    score.add_argument("--coco", action="store_true", help="also give COCO's AP, as for a COCO JSON")
    _add_thresholds(score)
    _add_letterbox(score)
    _add_runtime(score)
    score.add_argument("--json", action="store_true", help="print one JSON object")
    score.add_argument("--output", metavar="DIR", help="save plots, each picture's mistakes and the worst pictures")

    classify = command("classify", "name what pictures show", "CFG WEIGHTS SOURCE...", f"{_RUNNABLE}; then pictures")
    classify.add_argument("--top", type=int, default=5, metavar="K", help="how many classes (default: 5)")
    _add_runtime(classify)
    classify.add_argument("--json", action="store_true", help="print one JSON object a line, and nothing else")

    info = command("info", "show a model's layers, and whether weights fit", "CFG [WEIGHTS]", "or a known model's NAME")
    _add_dialect(info)
    info.add_argument("--json", action="store_true", help="print one JSON object")

    export = command("export", "port a model, and check the result", "CFG WEIGHTS", _MODEL)
    export.add_argument(
        "--output", required=True, metavar="F", help="a .onnx, .tflite, .param (ncnn), .safetensors, .py or .cfg file"
    )
    _add_names(export)
    _add_dialect(export)
    runtimes = export.add_argument_group("ONNX, TFLite and ncnn")
    runtimes.add_argument(
        "--size", type=_size, metavar="WxH", help="fix the input size (default: free in ONNX, else the cfg's)"
    )
    _add_letterbox(runtimes)
    runtimes.add_argument("--precision", default="fp32", choices=("fp32", "fp16", "int8"))
    runtimes.add_argument("--calibration", metavar="DIR", help="typical pictures, for int8 and to report what is lost")
    onnx = export.add_argument_group("ONNX")
    onnx.add_argument("--batch", type=int, metavar="N", help="fix the batch size (default: free)")
    onnx.add_argument("--raw", action="store_true", help="give the heads' inputs, undecoded")
    onnx.add_argument("--end-to-end", action="store_true", help="take a uint8 picture, and give detections after NMS")
    _add_thresholds(onnx)

    layers = command("layers", "save or compare every layer's output, to debug a port", "CFG WEIGHTS PICTURE", _MODEL)
    layers.add_argument("--output", metavar="F", help="save the input and the outputs to this .npz file")
    layers.add_argument("--compare", metavar="F", help="name the first layer that differs in this .npz file")
    layers.add_argument("--tolerance", type=float, default=1e-3, metavar="T", help="relative (default: %(default)s)")
    layers.add_argument("--size", type=_size, metavar="WxH", help="the network's input size (default: the cfg's)")
    _add_letterbox(layers)
    _add_dialect(layers)

    train = command(
        "train", "train or fine-tune a model", "CFG [WEIGHTS]", "full weights, a backbone or none; or a NAME"
    )
    train.add_argument("--data", required=True, metavar="F", help=_DATA)
    train.add_argument("--valid", metavar="F", help="the data to score on (default: the split valid of --data)")
    train.add_argument("--output", required=True, metavar="DIR", help="for weights, checkpoint, chart and samples")
    train.add_argument("--resume", action="store_true", help="go on from the checkpoint in the output folder")
    train.add_argument("--seed", type=int, metavar="N", help="makes a run on the CPU repeatable")
    recipe = train.add_argument_group("in place of the cfg's")
    recipe.add_argument("--iterations", type=int, metavar="N", help="max_batches; burn_in and steps scale with it")
    for flag in ("--batch", "--subdivisions", "--burn-in"):
        recipe.add_argument(flag, type=int, metavar="N")
    recipe.add_argument("--learning-rate", type=float, metavar="R")
    recipe.add_argument("--size", type=_size, metavar="WxH")
    _add_names(train)
    _add_dialect(train)
    _add_hardware(train)

    anchors = command("anchors", "find anchors that suit a data set", "[CFG]", "gives the count and the size", "*")
    anchors.add_argument("--data", required=True, metavar="F", help=_DATA)
    anchors.add_argument("--count", type=int, metavar="K", help="default: the cfg's, or 9")
    anchors.add_argument("--size", type=_size, metavar="WxH", help="default: the cfg's, or 416x416")

    command("demo", "run the small built-in model", "[SOURCE...]", "default: its sample picture", "*")

    partial = command("partial", "keep the first N layers' weights", "CFG WEIGHTS OUTPUT N", "as in Darknet")
    _add_dialect(partial)

    reclass = command("reclass", "give a model another list of classes", "CFG WEIGHTS", _MODEL)
    reclass.add_argument("--classes", required=True, metavar="F", help="the new names, one a line")
    reclass.add_argument("--output", required=True, metavar="F", help="the new .cfg; .weights and .names go beside it")
    _add_names(reclass)
    _add_dialect(reclass)

    bench = command("bench", "time a model beside other runtimes, and by layer", "CFG [WEIGHTS]", _RUNNABLE)
    bench.add_argument("--size", type=_size, metavar="WxH", help="the network's input size (default: the cfg's)")
    bench.add_argument("--threads", type=int, metavar="N", help="for every runtime (default: every allowed core)")
    bench.add_argument("--precision", default="fp32", choices=("fp32", "int16"))
    bench.add_argument("--rounds", type=int, default=7, metavar="N", help="turns for each runtime (default: 7)")
    _add_dialect(bench)

    download = command("download", "fetch a known model's official weights", "NAME...", "such as yolov4-tiny")
    download.add_argument("--output", metavar="DIR", help="where to save (default: the cache, where NAME finds them)")

    for name, actions in ACTIONS.items():
        usage = f"{'|'.join(actions)} DATA CFG WEIGHTS [INPUT]"
        darknet = command(name, f"Darknet's own command: {', '.join(actions)}", usage, "as in AlexeyAB's Darknet")
        add_flags(darknet)

    if argv and argv[0] == "detect":
        argv = as_detector_test(argv[1:]) or argv
    if argv and argv[0] in commands.choices:  # Only a command's own parser takes options between its operands.
        # argparse would take whatever follows --tile for its optional size.
        words = [
            "--tile=auto" if word == "--tile" and not _SIZE.fullmatch(following) else word
            for word, following in zip_longest(argv[1:], argv[2:], fillvalue="")
        ]
        return commands.choices[argv[0]].parse_intermixed_args(words)
    return parser.parse_args(argv)


def _add_thresholds(parser: Group) -> None:
    parser.add_argument(
        "--threshold", type=float, default=THRESHOLD, metavar="T", help="lowest score (default: %(default)s)"
    )
    parser.add_argument(
        "--nms", type=float, default=NMS, metavar="T", help="most overlap in a class (default: %(default)s)"
    )


def _add_names(parser: Group) -> None:
    parser.add_argument(
        "--names", metavar="F", help="a text file with a class name a line, a .data file or a YAML file"
    )


def _add_dialect(parser: Group) -> None:
    parser.add_argument(
        "--dialect", metavar="D", help="alexeyab, pjreddie or a PyTorch port (default: as the files tell)"
    )


def _add_letterbox(parser: Group) -> None:
    parser.add_argument(
        "--letterbox", action=argparse.BooleanOptionalAction, help="keep the aspect ratio (default: as the cfg says)"
    )


def _add_runtime(parser: Group) -> None:
    _add_names(parser)
    parser.add_argument("--size", type=_size, metavar="WxH", help="the network's input size (default: the cfg's)")
    _add_dialect(parser)
    parser.add_argument("--engine", default="auto", metavar="E", help="auto, tuned, onnx, quick, device or torch")
    parser.add_argument(
        "--precision", default="fp32", metavar="P", help="fp32; or for more speed, int16 on the CPU and fp16 on a GPU"
    )
    _add_hardware(parser)


def _add_hardware(parser: Group) -> None:
    parser.add_argument("--device", default="auto", metavar="D", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--threads", type=int, metavar="N", help="default: every core that the process may use")


def _tile(text: str) -> tuple[int, int] | bool:
    return text == "auto" or _size(text)


def _size(text: str) -> tuple[int, int]:
    if match := _SIZE.fullmatch(text):
        return int(match[1]), int(match[2] or match[1])
    raise argparse.ArgumentTypeError(f"expected WIDTHxHEIGHT, such as 608x352, not {text}")


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdecimal() and int(port) < 1 << 16):
        raise argparse.ArgumentTypeError(f"expected PORT or HOST:PORT, such as 0.0.0.0:8090, not {text}")
    return host.strip("[]") or LOOPBACK, int(port)
