"""Calls of Triton kernels, and what the kernels need to know about the card and about feature maps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import gcd
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

# One load or store of a thread moves up to this many bytes.
_VECTOR_BYTES = 16


class Card(NamedTuple):
    """With `overlaps_launches`, a kernel can start before the one ahead of it ends (programmatic dependent launch)."""

    name: str
    processors: int
    shared_bytes: int
    overlaps_launches: bool


@cache
def card_of(device: torch.device) -> Card:
    if device.type == "cpu":
        return Card("Triton's interpreter", processors=8, shared_bytes=1 << 20, overlaps_launches=False)
    facts: Any = torch.cuda.get_device_properties(device)
    return Card(facts.name, facts.multi_processor_count, facts.shared_memory_per_block_optin, facts.major >= 9)


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, with one compiled kernel for all values of the integer parameters, and so for all map sizes."""
    sizes = [name for name, kind in function.__annotations__.items() if kind is tl.int32 or kind is tl.int64]
    return triton.jit(function, do_not_specialize=sizes)


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]

    def __call__(self) -> None:
        self.kernel[self.grid](**self.arguments)

    def compile(self) -> None:
        self.kernel.warmup(grid=self.grid, **self.arguments)


def overlap_arguments(device: torch.device) -> dict[str, bool]:
    """For a kernel that calls `wait_for_inputs`."""
    overlaps = card_of(device).overlaps_launches
    return {"OVERLAP": overlaps, "launch_pdl": overlaps}


# A map is an (N, C, H, W) tensor whose channels lie side by side, and whose pixels follow each other at a fixed pitch.


def new_map(like: Tensor, batch: int, channels: int, height: int, width: int) -> Tensor:
    return like.new_empty(batch, height, width, channels).permute(0, 3, 1, 2)


def as_map(x: Tensor) -> Tensor:
    """`x`, or a copy of it if its layout is not a map's."""
    batch, channels, height, width = x.shape
    step = pitch(x)
    strides = height * width * step, 1, width * step, step
    if all(size == 1 or found == wanted for size, found, wanted in zip(x.shape, x.stride(), strides, strict=True)):
        return x
    return new_map(x, batch, channels, height, width).copy_(x)


def pitch(x: Tensor) -> int:
    """Elements from one pixel to the next. The stride of an axis of length 1 means nothing."""
    return next((x.stride(axis) for axis in (3, 2, 0) if x.shape[axis] > 1), x.shape[1])


def vector_length(*maps: Tensor) -> int:
    """How many channels of each of these maps one aligned load can read."""
    sizes = (size for x in maps for size in (x.shape[1], pitch(x), int(x.storage_offset())))
    return gcd(_VECTOR_BYTES // maps[0].element_size(), *sizes)
