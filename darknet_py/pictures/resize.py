"""Darknet's ways of fitting a picture to a network's input, and of mapping boxes back (image.c)."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError

Rule = Literal["stretch", "letterbox", "crop"]
Size = tuple[int, int]

BORDER = 0.5


def as_size(given: Size | int, name: str) -> Size:
    """One side stands for a square. NumPy's integers do too."""
    sides = np.asarray(given)
    if sides.dtype.kind not in "iu" or sides.shape not in ((), (2,)):
        raise DarknetError(f"{name} is (width, height) or one side, in whole pixels, not {given!r}")
    width, height = np.broadcast_to(sides, 2).tolist()
    return width, height


class Taps(NamedTuple):
    """Along one axis, input cell `start + i` blends source cells `near[i]` and `far[i]`, `share[i]` of the latter."""

    start: int
    near: Array
    far: Array
    share: Array

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.near))


@dataclass(frozen=True)
class Fit:
    """A picture of size `source`, resized to `scaled` and centred on an input of size `target`. Sizes are (w, h).

    With `has_needed_rows_only`, the pixels at hand are only the picture's `needed_rows`.
    """

    source: Size
    scaled: Size
    target: Size
    rule: Rule
    has_needed_rows_only: bool = False
    border: float = BORDER

    @classmethod
    def of(cls, source: Size, target: Size, rule: Rule, border: float = BORDER) -> "Fit":
        (w, h), (net_w, net_h) = source, target
        by_width, by_height = (net_w, max(1, h * net_w // w)), (max(1, w * net_h // h), net_h)
        if rule == "letterbox":
            wide = np.float32(net_w) / np.float32(w) < np.float32(net_h) / np.float32(h)
            return cls(source, by_width if wide else by_height, target, rule, border=border)
        if rule == "crop":
            return cls(source, (net_w, h * net_w // w) if w < h else (w * net_w // h, net_w), target, rule)
        return cls(source, target, target, rule)

    def taps(self) -> tuple[Taps, Taps]:
        """For the columns, and for the rows."""
        columns, rows = (_taps(*axis, self.rule) for axis in zip(self.source, self.scaled, self.target, strict=True))
        if self.has_needed_rows_only:
            rows = rows._replace(near=np.arange(len(rows.near)), far=np.arange(len(rows.near)) + len(rows.near))
        return columns, rows

    @property
    def needed_rows(self) -> Array:
        rows = self.taps()[1]
        return np.concatenate([rows.near, rows.far])

    @property
    def fraction_terms(self) -> tuple[Array, Array]:
        """What `to_fractions` subtracts, and then divides by."""
        # Like correct_yolo_boxes, this does not round an odd margin, though the pasting does.
        margins = [(whole - part) / 2 for whole, part in zip(self.target, self.scaled, strict=True)]
        return np.array([*margins, 0, 0], np.float32), np.array(self.scaled * 2, np.float32)

    def to_fractions(self, boxes: Array) -> Array:
        """(n, 4) centres and sizes in input pixels, as fractions of the picture."""
        offsets, divisors = self.fraction_terms
        fractions: Array = (boxes - offsets) / divisors
        return fractions


@lru_cache(maxsize=64)
def _taps(source: int, scaled: int, target: int, rule: Rule) -> Taps:
    """Bilinear, with the corners aligned, in float32 as resize_image has it."""
    if rule == "crop":
        start, cells = 0, (np.arange(target) + int((scaled - target) / 2)).clip(0, scaled - 1)
    else:
        start, cells = (target - scaled) // 2, np.arange(scaled)
    positions = cells.astype(np.float32) * (np.float32(source - 1) / np.float32(max(1, scaled - 1)))
    positions[cells == scaled - 1] = source - 1
    near = np.minimum(positions.astype(np.int64), source - 1)
    return Taps(start, near, np.minimum(near + 1, source - 1), positions - near.astype(np.float32))


def resize(pixels: Array, fit: Fit, out: Array) -> None:
    """Fill `out`, a (channels, height, width) float32 input, from (height, width, channels) uint8 `pixels`."""
    columns, rows = fit.taps()
    if fit.scaled != fit.target:
        out[...] = fit.border
    # Only the four source pixels around each cell are touched, so the cost is the input's, whatever the picture's.
    lines = pixels[np.concatenate([rows.near, rows.far])].reshape(2, len(rows.near), -1)
    for channel, plane in enumerate(out):
        left, right = (lines.take(side * len(out) + channel, axis=2) for side in (columns.near, columns.far))
        upper, lower = _blend(left.astype(np.float32), right.astype(np.float32), columns.share)
        np.multiply(_blend(upper, lower, rows.share[:, None]), np.float32(1 / 255), out=plane[rows.span, columns.span])


def _blend(near: Array, far: Array, share: Array) -> Array:
    far -= near
    far *= share
    far += near
    return far
