"""The cost model: by which method a dense convolution is quickest, and how to divide its work among threads."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil, prod

from darknet_py.engines.cpu.maps import round_up
from darknet_py.engines.cpu.processor import Processor
from darknet_py.engines.cpu.products import MOST_INT16_DEPTH
from darknet_py.engines.cpu.winograd import Tile
from darknet_py.graph import Shape, ops

TILES = (Tile(2), Tile(3), Tile(4), Tile(6), Tile(2, stride=2), Tile(3, stride=2), Tile(4, stride=2))
# Transformed weights are up to nine times as many. Past this number they may be only three times.
_MANY_WEIGHTS = 12 << 20


@dataclass(frozen=True)
class Convolution:
    """A layer to plan. `weight` is the shape of its filters, and `sides` are the height and width of its output."""

    op: ops.Conv
    weight: Shape
    sides: Shape
    processor: Processor
    threads: int

    @property
    def filters(self) -> int:
        return self.weight[0]

    @property
    def channels(self) -> int:
        return self.weight[1]

    @property
    def window(self) -> Shape:
        return self.weight[2:]


@dataclass(frozen=True)
class Method:
    """Winograd with `tile`, or else direct. The innermost product is a group of `rows` items by a panel of filters.

    An item is a tile or a pixel, and a panel is `vectors` wide. A task takes a block of groups, and a share of the
    panels.
    """

    layer: Convolution
    tile: Tile | None
    rows: int
    vectors: int
    int16: bool

    def __str__(self) -> str:
        name = f"winograd {self.tile.outputs}x{self.tile.outputs}" if self.tile else "direct"
        return f"{name} int16" if self.int16 else name

    @property
    def width(self) -> int:
        return self.vectors * self.layer.processor.lanes

    @property
    def panels(self) -> int:
        return ceil(self.layer.filters / self.width)

    @property
    def items(self) -> int:
        return prod(ceil(side / (self.tile.outputs if self.tile else 1)) for side in self.layer.sides)

    @property
    def groups(self) -> int:
        return ceil(self.items / self.rows)

    @property
    def matrices(self) -> int:
        """How many matrix products make up the convolution."""
        return self.tile.inputs**2 if self.tile else 1

    @property
    def depth(self) -> int:
        return self.layer.channels if self.tile else prod(self.layer.weight[1:])

    @property
    def weight_count(self) -> int:
        return self.matrices * self.depth * self.layer.filters

    @property
    def weight_bytes(self) -> int:
        return self.weight_count * (2 if self.int16 else 4)

    @property
    def prepares_inputs(self) -> bool:
        """Whether a task first transforms or rounds its items, which every task that shares them has to repeat."""
        return self.int16 or self.tile is not None

    @property
    def streams_pixels(self) -> bool:
        """Whether the weights stay in the cache while the pixels pass, a few at a time."""
        most = min(self.layer.processor.costs.cache_bytes / 2, self.items * self.layer.channels)
        return self.int16 and not self.tile and self.weight_bytes <= most

    @property
    def fetches_maps(self) -> bool:
        """Whether to fetch the maps ahead, since they are too large for the cache."""
        layer = self.layer
        map_bytes = 4 * prod(layer.sides) * (prod(layer.op.stride) * layer.channels + layer.filters)
        is_large = map_bytes / layer.threads > 1.5 * layer.processor.costs.cache_bytes
        return is_large and (self.streams_pixels or self.tile is not None)

    @property
    def cycles(self) -> float:
        costs = self.layer.processor.costs
        work, waiting = self._work() / self.layer.threads, self.weight_bytes / costs.memory_bytes_per_cycle
        return max(work, waiting) + costs.unhidden_share * min(work, waiting)

    @property
    def blocks(self) -> int:
        threads, cache_bytes = self.layer.threads, self.layer.processor.costs.cache_bytes
        if self.streams_pixels or not self.prepares_inputs:
            is_heavy = self.weight_bytes > max(cache_bytes / 3, 2 * self.items * self.layer.channels)
            return min(self.groups, ceil(self._tasks() / (self.panels if is_heavy and not self.int16 else 1)))
        if self.weight_bytes > cache_bytes:  # Each block reads them all, and needs enough groups to hide the wait.
            count = max(self.groups // 7, threads if self.groups >= 4 * threads else 1)
        else:
            row_bytes = (2 if self.int16 else 4) * self.depth + (4 * self.width if self.tile else 0)
            count = max(ceil(self.items * self.matrices * row_bytes / (cache_bytes / 3)), threads)
        return 1 if count == 1 and self.panels >= threads else min(self.groups, round_up(count, threads))

    @property
    def panel_shares(self) -> int:
        return ceil((self.layer.threads if self.prepares_inputs else self._tasks()) / self.blocks)

    def _tasks(self) -> int:
        """A few for each thread, so that the others can make up for a slow one."""
        worth = self._work() / self.layer.threads // self.layer.processor.costs.task_cycles
        return self.layer.threads * int(min(max(worth, 1), 8))

    def _work(self) -> float:
        processor, costs = self.layer.processor, self.layer.processor.costs
        # A step waits for the multiply-adds, or for the last step's. Its loads are not quite free.
        step = max(self.rows * self.vectors / costs.multiply_adds_per_cycle, costs.multiply_add_latency)
        step += costs.broadcast * self.rows + costs.load * self.vectors
        products = self.groups * self.panels * self.depth * step / (processor.int16_speed if self.int16 else 1)
        inputs, outputs, around = ceil(self.depth / processor.lanes), self.panels * self.vectors, 0.0
        if self.tile:
            around += inputs * costs.input_transform + outputs * costs.output_transform
        if self.int16:
            around += costs.measuring + inputs * costs.rounding + outputs * costs.scaling
        return self.matrices * (products + self.items * around)


def quickest_method(layer: Convolution, int16: bool) -> Method:
    """With `int16`, 16-bit products take part."""
    return min(methods(layer, int16), key=lambda method: method.cycles)


def methods(layer: Convolution, int16: bool) -> Iterator[Method]:
    can_round = int16 and layer.processor.int16_speed > 0 and prod(layer.weight[1:]) <= MOST_INT16_DEPTH
    tiles: list[Tile | None] = [None]
    if layer.window == (3, 3) and layer.op.dilation == 1 and layer.channels >= 8:
        tiles += [tile for tile in TILES if (tile.stride, tile.stride) == layer.op.stride]
    for rounded, tile, vectors in product({False, can_round}, tiles, (4, 3, 2, 1)):
        # Beside the sums there are the weights, and on Arm a vector of each pixel.
        most = min(12, (layer.processor.registers - vectors - 2) // (vectors + layer.processor.arm))
        widest = Method(layer, tile, most, vectors, rounded)
        if widest.weight_count <= max(_MANY_WEIGHTS, 3 * prod(layer.weight)):
            for rows in {most, most - 1, most - 2, min(most, widest.items)} - {0}:
                yield Method(layer, tile, rows, vectors, rounded)
