"""Darknet's resize as one kernel."""

import triton
import triton.language as tl
from torch import Tensor

from darknet_py.engines.device.fused.formula import divide
from darknet_py.engines.device.fused.launch import kernel
from darknet_py.engines.device.pictures import Picture

_BLOCK = 512


def resize(picture: Picture, out: Tensor) -> None:
    """`out` is (channels, height, width), with its channels side by side."""
    grid = (triton.cdiv(out.numel(), _BLOCK),)
    _resize[grid](
        picture.pixels, picture.taps, out, *picture.pixels.stride(), *out.shape, float(picture.border), _BLOCK
    )


@kernel
def _resize(
    pixels: tl.tensor,
    taps: tl.tensor,
    out: tl.tensor,
    line_step: tl.int64,
    pixel_step: tl.int64,
    channel_step: tl.int64,
    channels: tl.int32,
    height: tl.int32,
    width: tl.int32,
    BORDER: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    wanted = index < channels * height * width
    cell, channel = divide(index, channels)
    row, column = divide(cell, width)
    left, right, across = _taps(taps + 3 * column, pixel_step, wanted)
    top, bottom, down = _taps(taps + 3 * (width + row), line_step, wanted)
    inside = (across >= 0) & (down >= 0)
    plane = pixels + channel.to(tl.int64) * channel_step
    upper = _blend(tl.load(plane + top + left, inside), tl.load(plane + top + right, inside), across)
    lower = _blend(tl.load(plane + bottom + left, inside), tl.load(plane + bottom + right, inside), across)
    tl.store(out + index, tl.where(inside, _blend(upper, lower, down) * (1 / 255), BORDER), wanted)


@triton.jit
def _taps(row: tl.tensor, step: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    near, far, share = tl.load(row, wanted, -1), tl.load(row + 1, wanted, -1), tl.load(row + 2, wanted, -1)
    return near.to(tl.int64) * step, far.to(tl.int64) * step, share.to(tl.float32)


@triton.jit
def _blend(near: tl.tensor, far: tl.tensor, share: tl.tensor) -> tl.tensor:
    return (far.to(tl.float32) - near.to(tl.float32)) * share + near.to(tl.float32)
