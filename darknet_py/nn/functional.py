"""The ops that torch has no single call for.

This file uses nothing but torch, because a standalone export takes its source along.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Connected(nn.Linear):
    """A linear layer from a feature map to a 1x1 map."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(1))[:, :, None, None]


class DerivedConv2d(nn.Conv2d):
    """A convolution that is handed a function of its weight, such as its signs."""

    def forward(self, x: Tensor, weight: Tensor) -> Tensor:  # type: ignore[override]
        return F.conv2d(x, weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class Memory(nn.Module):
    """A recurrent state, kept from call to call. It starts at zero, and again when the input changes shape."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.state: Tensor | None = None

    def extra_repr(self) -> str:
        return str(self.channels)

    def forward(self, like: Tensor) -> Tensor:
        shape = (like.shape[0], self.channels, *like.shape[2:])
        return like.new_zeros(shape) if self.state is None or self.state.shape != shape else self.state.to(like)

    def remember(self, state: Tensor) -> None:
        self.state = state.detach()


def concat(*maps: Tensor) -> Tensor:
    return torch.cat(maps, dim=1)


def step(x: Tensor) -> Tensor:
    return (x > 0).to(x.dtype)


def softmax(x: Tensor, groups: int) -> Tensor:
    """Over each of `groups` equal runs of channels."""
    return torch.unflatten(x, 1, (groups, -1)).softmax(2).flatten(1, 2)


def max_pool(x: Tensor, size: int, stride: tuple[int, int], padding: tuple[int, int]) -> Tensor:
    """`padding` is (before, after), on both axes."""
    return F.max_pool2d(F.pad(x, padding * 2, value=-torch.inf), size, stride)


def mean_pool(x: Tensor, size: int, stride: tuple[int, int], padding: tuple[int, int]) -> Tensor:
    """The mean of each window's cells that lie inside the map."""
    inside = F.pad(torch.ones_like(x[:1, :1]), padding * 2)
    return F.avg_pool2d(F.pad(x, padding * 2), size, stride) / F.avg_pool2d(inside, size, stride)


def local(x: Tensor, weight: Tensor, stride: int, sides: tuple[int, int]) -> Tensor:
    """Convolution with a weight for each position."""
    patches = F.unfold(x, weight.shape[-1], stride=stride)
    return torch.einsum("nkp,pfk->nfp", patches, weight.flatten(2)).reshape(x.shape[0], -1, *sides)


def resample(x: Tensor, like: Tensor) -> Tensor:
    """Every n-th cell of a larger map, or a smaller one spread out over zeros."""
    height, width = like.shape[2:]
    skip, spread = max(1, x.shape[3] // width), max(1, width // x.shape[3])
    taken = x[:, :, ::skip, ::skip][:, :, :height, :width]
    y = x.new_zeros(*x.shape[:2], height, width)
    y[:, :, : taken.shape[2] * spread : spread, : taken.shape[3] * spread : spread] = taken
    return y


def crop(x: Tensor, sides: tuple[int, int]) -> Tensor:
    top, left = (x.shape[2] - sides[0]) // 2, (x.shape[3] - sides[1]) // 2
    return x[:, :, top : top + sides[0], left : left + sides[1]]


def rearrange(
    x: Tensor,
    view: tuple[int | tuple[int, int, int], ...],
    order: tuple[int, ...] = (),
    result: tuple[int | tuple[int, int, int], ...] = (),
) -> Tensor:
    """Reshape, permute and reshape each batch item. A length (axis, a, b) means x.shape[axis] * a // b."""
    first, last = ([n if isinstance(n, int) else x.shape[n[0]] * n[1] // n[2] for n in dims] for dims in (view, result))
    y = x.reshape(x.shape[0], *first)
    if order:
        y = y.permute(0, *[axis + 1 for axis in order])
    return y.reshape(x.shape[0], *last) if last else y


def repeat(x: Tensor, like: Tensor) -> Tensor:
    return x.expand(like.shape[0], -1, -1, -1)


def cells(x: Tensor) -> Tensor:
    """The (column, row) of each cell of a map, as (1, 2, 1, cells)."""
    rows, columns = torch.meshgrid([torch.arange(side, device=x.device) for side in x.shape[2:]], indexing="ij")
    return torch.stack([columns, rows]).reshape(1, 2, 1, -1).to(x.dtype)


def extent(x: Tensor) -> Tensor:
    """The (width, height) of a map, as (1, 2, 1, 1)."""
    return torch.cat([x.new_full((1, 1, 1, 1), x.shape[axis]) for axis in (3, 2)], dim=1)


def gather(x: Tensor, channels: Tensor) -> Tensor:
    return x.index_select(1, channels)


def shape_like(x: Tensor, like: Tensor) -> Tensor:
    return x.reshape(like.shape)
