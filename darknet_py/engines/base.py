"""What every engine offers, and the graph that the tuned ones start from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from darknet_py.graph import Value, placeholder, rewrite
from darknet_py.graph.passes import freeze
from darknet_py.model import Model
from darknet_py.pictures.resize import Fit, Size, resize
from darknet_py.support.arrays import Array

State = list[Array]


@dataclass(frozen=True)
class Settings:
    engine: str = "auto"
    device: str = "auto"
    precision: str = "fp32"
    threads: int | None = None


class Survivors(NamedTuple):
    """A picture's detections after NMS, best first. `boxes` are centres and sizes, as fractions of the picture."""

    boxes: Array
    scores: Array
    class_id: Array


class Engine(ABC):
    """A network at one input size. It holds no recurrent state, and can be called from many threads."""

    name: str
    threads: int
    batch_size = 1
    takes_tensors = False

    @abstractmethod
    def forward(self, x: Array, state: State | None = None) -> tuple[list[Array], State]:
        """The network's raw outputs for a (N, C, H, W) float32 batch, and the state after it. None means zeros."""

    def infer(
        self, pictures: Sequence[Array], fits: Sequence[Fit], state: State | None = None, callers: int = 1
    ) -> tuple[list[Array], State]:
        """`forward`, from (height, width, channels) uint8 pictures. `callers` is how many threads are at this work."""
        width, height = fits[0].target
        x = np.empty((len(pictures), pictures[0].shape[2], height, width), np.float32)
        for pixels, fit, out in zip(pictures, fits, x, strict=True):
            resize(pixels, fit, out)
        return self.forward(x, state)

    def find_boxes(
        self, pictures: Sequence[Array], fits: Sequence[Fit], threshold: float, nms: float
    ) -> list[Survivors | None]:
        """For an engine that also does the threshold and NMS. None leaves a picture to `infer` and the host."""
        return [None] * len(pictures)


class Frozen(NamedTuple):
    """A graph with constant weights, at one size. The last `states` of both lists are recurrent states."""

    inputs: list[Value]
    outputs: list[Value]
    states: int

    @classmethod
    def of(cls, model: Model, size: Size, outputs: Sequence[Value] | None = None) -> "Frozen":
        network = model.network
        shapes = network.shapes(size)
        given = {value: placeholder(shapes[value]) for value in (network.input, *(old for old, _ in network.states))}
        wanted = [*(outputs or network.raw_outputs), *(new for _, new in network.states)]
        return cls(list(given.values()), freeze(rewrite(wanted, given=given), model.arrays), len(network.states))


def split_state(results: list[Array], states: int) -> tuple[list[Array], State]:
    """The values of `Frozen.outputs` as the network's outputs and its next state."""
    count = len(results) - states
    return results[:count], results[count:]


def join_batch(items: Sequence[list[Array]]) -> list[Array]:
    """From each picture's results to each result's batch."""
    return items[0] if len(items) == 1 else [np.concatenate(arrays) for arrays in zip(*items, strict=True)]
