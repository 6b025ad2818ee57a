"""Telling the model from the other operands."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from darknet_py import zoo
from darknet_py.cfg import read_cfg
from darknet_py.cli import report
from darknet_py.engines import engine_for_job
from darknet_py.model import Model, assemble, open_model
from darknet_py.model.exported import is_export, open_runnable
from darknet_py.sources import Video, expand
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath
from darknet_py.weights.bundle import is_bundle


def split_model(operands: Sequence[str]) -> tuple[StrPath, StrPath | None, Sequence[str]]:
    """The cfg or name, the weights if they are given, and the remaining operands."""
    cfg, *rest = operands
    if is_bundle(cfg) or is_export(cfg):
        return cfg, None, rest
    if zoo.packaged_cfg(cfg):
        if not (rest and (rest[0].endswith((".weights", ".backup", ".pt", ".pth")) or ".conv." in rest[0])):
            return cfg, None, rest
    else:
        zoo.refuse_unknown_name(cfg)
    return cfg, rest[0] if rest else None, rest[1:]


def trained_model(cfg: StrPath, weights: StrPath | None, dialect: str | None, only_to_run: bool = False) -> Model:
    """Open a model that has weights. Official ones that are missing are downloaded to where they were asked for."""
    if weights is not None and not Path(weights).exists():
        official = zoo.catalogue().get(Path(weights).name.removesuffix(".weights"))
        if official and official.file_name == Path(weights).name and _takes(cfg, official):
            zoo.download(official.name, Path(weights).parent)
    model = (open_runnable if only_to_run else open_model)(cfg, weights, dialect=dialect)
    if model.weights_path is None:
        raise DarknetError(f"{cfg} needs its weights: give CFG WEIGHTS")
    return model


class Job:
    """A model and the sources after it. `count` is None if some come from standard input, written as "-"."""

    def __init__(self, args: Namespace) -> None:
        cfg, weights, names = split_model(args.operands)
        if not names:
            raise DarknetError(f"expected CFG WEIGHTS SOURCE... or NAME SOURCE..., not just {' '.join(args.operands)}")
        self.model = trained_model(cfg, weights, args.dialect, only_to_run=True)
        self.status = 0
        parts = [None if name == "-" else list(expand(name)) for name in names]
        known = [item for part in parts for item in part or ()]
        self.sources = chain.from_iterable(lines_of_input() if part is None else part for part in parts)
        self.count = None if None in parts else len(known)
        self.pictures = None if any(isinstance(item, Video) for item in known) else self.count
        self.files = [cfg, *filter(None, [weights]), *names]
        self.files += [item.address if isinstance(item, Video) else str(item) for item in known]

    def report(self, error: DarknetError) -> None:
        self.status = report(error)


def lines_of_input() -> Iterator[str]:
    # Not sys.stdin itself: Python aborts at exit if another thread is still waiting on that.
    with open(sys.stdin.fileno(), encoding="utf-8-sig", errors="surrogateescape", closefd=False) as lines:
        yield from filter(None, map(str.strip, lines))


def model_alone(args: Namespace, only_to_run: bool = False) -> Model:
    cfg, weights, rest = split_model(args.operands)
    if rest:
        raise DarknetError(f"expected CFG WEIGHTS or NAME, not {' '.join(args.operands)}")
    return trained_model(cfg, weights, args.dialect, only_to_run)


def at_most_model(operands: Sequence[str]) -> tuple[StrPath, StrPath | None]:
    """For commands that take CFG [WEIGHTS] and download nothing."""
    if len(operands) > 2:
        raise DarknetError(f"expected CFG [WEIGHTS], not {' '.join(operands)}")
    cfg = split_model(operands)[0]
    return zoo.packaged_cfg(cfg) or cfg, operands[1] if operands[1:] else None


def runtime(args: Namespace, pictures: int | None) -> dict[str, Any]:
    """The keywords that `Detector` and `Classifier` share."""
    given = {key: getattr(args, key) for key in ("names", "size", "device", "precision", "threads")}
    return {**given, "engine": engine_for_job(pictures, args.engine, args.device, args.precision)}


def _takes(cfg: StrPath, official: zoo.Official) -> bool:
    ours, theirs = (assemble(read_cfg(zoo.packaged_cfg(path) or path), None) for path in (official.cfg_path, cfg))
    return not official.layers and ours.network.floats_in_file == theirs.network.floats_in_file
