"""The files of a training run."""

import pickle
import re
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from darknet_py.model import Model
from darknet_py.nn import Darknet
from darknet_py.pictures.boxes import corners
from darknet_py.pictures.drawing import Label, colour, draw_labels
from darknet_py.pictures.images import to_image
from darknet_py.pictures.saving import save_picture
from darknet_py.support.errors import DarknetError, warn
from darknet_py.support.files import StrPath, reporting
from darknet_py.support.writing import CHECKPOINT, WEIGHTS, check_derived, check_named, replacing, write_text
from darknet_py.train.data import Batch

CHECKPOINT_VERSION = 1
_SHEET_COLUMNS, _SHEET_CELL = 4, 384


@dataclass
class History:
    """`losses` has one for each iteration after `start`; `scores` pairs an iteration with its mAP or accuracy."""

    seed: int
    start: int = 0
    losses: list[float] = field(default_factory=list)
    scores: list[tuple[int, float]] = field(default_factory=list)

    @property
    def iteration(self) -> int:
        return self.start + len(self.losses)

    @property
    def best(self) -> float | None:
        return max((score for _, score in self.scores), default=None)


class RunFolder:
    """`prefix` starts each file's name."""

    def __init__(self, folder: Path, prefix: str = "") -> None:
        self.folder, self._prefix = folder, prefix
        self.cfg, self.names, self.best, self.last, self.checkpoint, self.chart, self.samples = (
            folder / f"{prefix}{name}"
            for name in (
                "model.cfg",
                "model.names",
                "best.weights",
                "last.weights",
                "checkpoint.pt",
                "chart.png",
                "samples.jpg",
            )
        )

    def check(self, model: Model, inputs: list[Path | None], goes_on: bool) -> None:
        """Refuse to replace the user's files. Those of a run that `goes_on` are its own, whoever wrote them."""
        weights = [self.best, self.last, *self._darknets_weights()]
        if goes_on:
            for path in weights:
                check_named(path, WEIGHTS)
            check_named(self.checkpoint, CHECKPOINT)
        else:
            check_derived([*weights, self.checkpoint, self.chart])
        check_derived([*self._new_description(model), self.samples], inputs)

    def holds(self, weights: StrPath | None) -> bool:
        ours = filter(Path.exists, [self.best, self.last, *self._darknets_weights()])
        return weights is not None and any(path.samefile(weights) for path in ours)

    def save_description(self, model: Model) -> None:
        """The cfg as it is trained, and the names, so that the folder holds a whole model."""
        for path, text in self._new_description(model).items():
            write_text(path, text)

    def _new_description(self, model: Model) -> dict[Path, str]:
        """The files that are not there already."""
        texts = {self.cfg: model.network.cfg.text}
        texts |= {self.folder / Path(name).name: text for name, text in model.network.cfg.attachments.items()}
        texts |= {self.names: "".join(f"{name}\n" for name in model.names)} if model.names else {}
        return {
            path: text
            for path, text in texts.items()
            if not (path.is_file() and path.read_bytes() == text.encode("utf-8", "surrogateescape"))
        }

    def _darknets_weights(self) -> list[Path]:
        """The numbered and final files of `detector train`."""
        pattern = re.escape(self._prefix) + r"(\d+|final)\.weights"
        return [path for path in self.folder.glob("*.weights") if self._prefix and re.fullmatch(pattern, path.name)]

    def save_checkpoint(
        self, model: Darknet, optimiser: dict[str, Any], history: History, settings: dict[str, Any]
    ) -> None:
        state = {"version": CHECKPOINT_VERSION, "model": model.state_dict(), "optimiser": optimiser}
        with replacing(self.checkpoint, sync=True) as scratch, scratch.open("wb") as file:
            torch.save({**state, "history": asdict(history), "settings": settings}, file)
        model.save_weights(self.last)

    def load_checkpoint(self) -> dict[str, Any]:
        if not self.checkpoint.exists():
            raise DarknetError(f"there is no {self.checkpoint} to resume from")
        try:
            with reporting(self.checkpoint):
                state: dict[str, Any] = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            if state["version"] > CHECKPOINT_VERSION:
                raise DarknetError(f"{self.checkpoint} was written by a later darknet-py; upgrade to resume")
        except (RuntimeError, pickle.UnpicklingError, EOFError, LookupError, TypeError) as error:
            raise DarknetError(f"{self.checkpoint} is damaged; start a new run from {self.last}") from error
        for leftover in self.folder.glob(".*.part.*"):  # From a run that was killed while it saved.
            leftover.unlink(missing_ok=True)
        return state

    def save_samples(self, batch: Batch, names: tuple[str, ...]) -> None:
        height, width = batch.pixels.shape[1:3]
        cell = (_SHEET_CELL, max(1, _SHEET_CELL * height // width))
        rows = -(-len(batch.pixels) // _SHEET_COLUMNS)
        sheet = Image.new("RGB", (_SHEET_COLUMNS * (cell[0] + 4), rows * (cell[1] + 4)), "white")
        for index, (pixels, labels) in enumerate(zip(*batch, strict=True)):
            if labels.ndim == 1:
                drawn = [
                    Label((0, 0, *cell), names[n], f"{labels[n]:.0%}", colour(n))
                    for n in np.flatnonzero(labels).tolist()
                ]
            else:
                boxes = (corners(labels[:, 1:]) * (cell * 2)).tolist()
                drawn = [
                    Label(box, names[n], "", colour(n))
                    for box, n in zip(boxes, labels[:, 0].astype(int).tolist(), strict=True)
                ]
            row, column = divmod(index, _SHEET_COLUMNS)
            image = draw_labels(to_image(pixels).convert("RGB").resize(cell), drawn)
            sheet.paste(image, (2 + column * (cell[0] + 4), 2 + row * (cell[1] + 4)))
        save_picture(sheet, self.samples)

    def save_chart(self, history: History, iterations: int, measure: str) -> None:
        try:
            from darknet_py.evaluate.plots import Figure, save_figure
        except DarknetError as error:
            warn(f"no chart is drawn: {error}")
            return
        figure = Figure(figsize=(8, 4.5), layout="constrained")
        left, steps = figure.subplots(), np.arange(history.start, history.iteration) + 1
        left.plot(steps, history.losses, color="#c9daf0", linewidth=0.6)
        left.plot(steps, smoothed(history.losses), color="#2563b0")
        left.set(xlabel="Iteration", xlim=(0, iterations), yscale="log")
        left.set_ylabel("Loss", color="#2563b0")
        right = left.twinx()
        right.plot(*zip(*history.scores, strict=True), color="#c2410c", marker="o", markersize=4)
        right.set(ylim=(0, 1), title=f"Best {measure}: {history.best or 0:.4f}")
        right.set_ylabel(measure, color="#c2410c")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # A loss of 0 has no place on the axis.
            save_figure(figure, self.chart)


def smoothed(losses: Sequence[float]) -> list[float]:
    """Darknet's running average."""
    return list(accumulate(losses, lambda average, loss: 0.9 * average + 0.1 * loss))
