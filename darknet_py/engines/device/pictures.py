"""Getting pictures onto the device, and resizing them there."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from darknet_py.pictures.resize import Fit
from darknet_py.support.arrays import Array

_MOST_TABLES = 512


class Picture(NamedTuple):
    """`taps` has a row for each column of the network's input, then for each line: `Taps.near`, `far` and `share`.

    All three are -1 in the border.
    """

    pixels: Tensor
    taps: Tensor
    border: float


class Uploader:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._tables: dict[Fit, Tensor] = {}

    def picture(self, pixels: Array | Tensor, fit: Fit) -> Picture:
        if isinstance(pixels, Tensor):
            return Picture(pixels.to(self._device), self._taps(fit), fit.border)
        if not fit.has_needed_rows_only and len(pixels) > 4 * fit.target[1]:
            pixels, fit = pixels[fit.needed_rows], replace(fit, has_needed_rows_only=True)
        if pixels.strides[2] < 0:  # OpenCV's `frame[..., ::-1]`, which NumPy would copy byte by byte.
            return Picture(self.array(pixels[..., ::-1]).flip(2), self._taps(fit), fit.border)
        return Picture(self.array(pixels), self._taps(fit), fit.border)

    def array(self, array: Array) -> Tensor:
        """Through pinned memory, from which the card copies while the host goes on."""
        staged = host_buffer(array.shape, getattr(torch, array.dtype.name), self._device)
        staged.numpy()[...] = array
        return staged.to(self._device, non_blocking=True)

    def _taps(self, fit: Fit) -> Tensor:
        if (table := self._tables.get(fit)) is None:
            axes = [np.full((side, 3), -1, np.float64) for side in fit.target]
            for axis, taps in zip(axes, fit.taps(), strict=True):
                axis[taps.span] = np.column_stack([taps.near, taps.far, taps.share])
            if len(self._tables) >= _MOST_TABLES:
                self._tables.clear()
            table = self._tables[fit] = self.array(np.concatenate(axes))
        return table


def host_buffer(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Memory of the host that `device` can read and write."""
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")


def resize(picture: Picture, out: Tensor) -> None:
    """`resize.resize` in torch ops."""
    columns, rows = picture.taps[: out.shape[2]], picture.taps[out.shape[2] :]
    corners = picture.pixels[rows.T[:2, None, :, None].long(), columns.T[None, :2, None, :].long()].float()
    upper, lower = torch.lerp(corners[:, 0], corners[:, 1], columns[:, 2:].float())
    blended = torch.lerp(upper, lower, rows[:, None, 2:].float()) / 255
    inside = (rows[:, None, :1] >= 0) & (columns[:, :1] >= 0)
    out.copy_(torch.where(inside, blended, picture.border).permute(2, 0, 1))
