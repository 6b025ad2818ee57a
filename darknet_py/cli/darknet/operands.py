"""What Darknet's `detector` and `classifier` commands share."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

from darknet_py.cli.darknet.flags import ACTIONS, WITHOUT_EFFECT
from darknet_py.cli.operands import lines_of_input, trained_model
from darknet_py.datasets.data_file import DataFile
from darknet_py.model import Model
from darknet_py.model.names import class_names
from darknet_py.support.errors import DarknetError, warn
from darknet_py.support.spelling import suggestion


def action_of(args: Namespace) -> str:
    action: str = args.operands[0]
    if action not in ACTIONS[args.command]:
        raise DarknetError(f"{args.command} has no action {action}. {suggestion(action, ACTIONS[args.command])}")
    return action


def report_idle_flags(args: Namespace) -> None:
    for flag, (_, reason) in WITHOUT_EFFECT.items():
        if getattr(args, flag) is not None:
            warn(f"-{flag} has no effect: {reason}")
    if action_of(args) != "train" and args.i is not None and args.i >= 0:
        warn("-i has no effect: this runs on the CPU. `darknet-py detect --device cuda:N` takes a GPU")


def data_and_model(args: Namespace) -> tuple[DataFile, Model, str | None]:
    """The last is the input, if one is given."""
    if len(args.operands) not in (4, 5):
        raise DarknetError(f"expected {args.command} {action_of(args)} DATA CFG WEIGHTS [INPUT]")
    _, data, cfg, weights, *source = args.operands
    data_file, model = DataFile(data), trained_model(cfg, weights, None)
    if data_file.has_names:
        model = replace(model, names=class_names(model, data_file.names_file()))
    elif usual := data_file.find("names", "data/names.list" if model.network.heads else "data/labels.list"):
        model = replace(model, names=class_names(model, usual))
    return data_file, model, source[0] if source else None


def given_or_typed(source: str | None) -> Iterator[str]:
    if source is not None:
        yield source
        return
    print("Enter Image Path: ", end="", flush=True)
    for line in lines_of_input():
        yield line
        print("Enter Image Path: ", end="", flush=True)
