"""The few tiles that are worth timing for a convolution."""

from darknet_py.engines.device.fused.convolution import Convolution, Tiling
from darknet_py.engines.device.fused.launch import Card

MOST_SPLIT_TILES = 4096


def shortlist(convolution: Convolution, card: Card) -> list[Tiling]:
    return [Tiling(64, 32, 32, 4, 3), Tiling(64, 64, 32, 4, 3, 2)]
