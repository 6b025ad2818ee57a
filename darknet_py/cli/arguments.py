"""The commands and their options."""

import argparse
import re
from collections.abc import Sequence

from darknet_py import __version__

_MODEL = "CFG WEIGHTS, or a known model's NAME such as yolov4-tiny"


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="darknet-py", description="Run Darknet .cfg and .weights models.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, operands: str, meaning: str) -> argparse.ArgumentParser:
        usage = f"darknet-py {name} {operands} [options]"
        sub = commands.add_parser(name, help=summary, description=summary, usage=usage)
        sub.add_argument("operands", nargs="+", metavar=operands, help=meaning)
        sub.set_defaults(command=name)
        return sub

    detect = command("detect", "find objects in pictures", "CFG WEIGHTS SOURCE...", f"{_MODEL}; then pictures")
    detect.add_argument("--threshold", type=float, default=0.25, metavar="T", help="lowest score (default: 0.25)")
    detect.add_argument("--nms", type=float, default=0.45, metavar="T", help="most overlap in a class (default: 0.45)")
    _add_letterbox(detect)
    _add_runtime(detect)
    detect.add_argument("--json", action="store_true", help="print one JSON object a line, and nothing else")
    detect.add_argument("--output", default="predictions", metavar="DIR", help="where to save (default: predictions)")
    detect.add_argument("--no-save", action="store_true", help="save no annotated pictures")

    classify = command("classify", "name what pictures show", "CFG WEIGHTS SOURCE...", f"{_MODEL}; then pictures")
    classify.add_argument("--top", type=int, default=5, metavar="K", help="how many classes (default: 5)")
    _add_runtime(classify)
    classify.add_argument("--json", action="store_true", help="print one JSON object a line, and nothing else")

    info = command("info", "show a model's layers, and whether weights fit", "CFG [WEIGHTS]", "or a known model's NAME")
    _add_dialect(info)
    info.add_argument("--json", action="store_true", help="print one JSON object")

    download = command("download", "fetch a known model's official weights", "NAME...", "such as yolov4-tiny")
    download.add_argument("--output", metavar="DIR", help="where to save (default: the cache, where NAME finds them)")

    if argv and argv[0] in commands.choices:  # Only a command's own parser takes options between its operands.
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)


def _add_dialect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dialect", metavar="D", help="alexeyab or pjreddie (default: the fork that wrote the files)")


def _add_letterbox(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--letterbox", action=argparse.BooleanOptionalAction, help="keep the aspect ratio (default: as the cfg says)"
    )


def _add_runtime(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--names", metavar="F", help="a .data file, or a text file with a class name a line")
    parser.add_argument("--size", type=_size, metavar="WxH", help="the network's input size (default: the cfg's)")
    _add_dialect(parser)
    parser.add_argument("--engine", default="auto", metavar="E", help="auto, tuned, onnx, quick or torch")
    parser.add_argument("--device", default="auto", metavar="D", help="auto or cpu")
    parser.add_argument("--precision", default="fp32", metavar="P", help="fp32")
    parser.add_argument("--threads", type=int, metavar="N", help="default: every core that the process may use")


def _size(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(\d+)(?:[xX](\d+))?", text):
        return int(match[1]), int(match[2] or match[1])
    raise argparse.ArgumentTypeError(f"expected WIDTHxHEIGHT, such as 608x352, not {text}")
