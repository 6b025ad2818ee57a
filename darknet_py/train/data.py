"""The training set: checking it, and drawing augmented batches from it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.datasets.samples import Dataset, Sample
from darknet_py.network import Network
from darknet_py.pictures.images import read_image
from darknet_py.pictures.resize import Size
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError, ImageError
from darknet_py.support.streaming import parallel_map
from darknet_py.train import augment
from darknet_py.train.recipe import ClassifierAugmentation, DetectorAugmentation

_MOST_REPORTED = 10


class Batch(NamedTuple):
    """`pixels` is (N, height, width, channels) uint8."""

    pixels: Array
    labels: list[Array]


def check(dataset: Dataset, names: Sequence[str], workers: int) -> Iterator[str]:
    """Decode every picture, and refuse the set if any fails. Yields what else deserves a look."""

    def fault(sample: Sample) -> str | None:
        try:
            read_image(sample.image)
        except ImageError as error:
            return str(error)
        return None

    faults = list(filter(None, parallel_map(fault, dataset.samples, workers)))
    if faults:
        raise DarknetError("\n  ".join([f"{len(faults)} pictures cannot be read:", *faults[:_MOST_REPORTED]]))
    counts = Counter(int(class_id) for sample in dataset.samples for class_id in sample.labels[:, 0])
    if not counts:
        raise DarknetError("the data set has no labelled objects")
    yield f"{len(dataset.samples):,} pictures with {counts.total():,} objects"
    if empty := [name for class_id, name in enumerate(names) if not counts[class_id]]:
        yield f"{len(empty)} classes have no objects: {', '.join(empty[:_MOST_REPORTED])}"
    if flat := [sample.image for sample in dataset.samples if not sample.labels[:, 3:].all()]:
        yield f"{len(flat)} pictures have boxes without area, which are left out, such as {flat[0]}"


class Examples:
    """Each example follows from the seed and its number alone, so a run repeats and resumes exactly."""

    def __init__(
        self, dataset: Dataset, network: Network, keys: DetectorAugmentation | ClassifierAugmentation, seed: int
    ) -> None:
        self._samples, self._network, self._keys, self._seed = dataset.samples, network, keys, seed

    def size_at(self, iteration: int, iterations: int) -> Size:
        """With `random`, it changes every ten iterations."""
        keys, period = self._keys, (iteration - 1) // 10
        if not (isinstance(keys, DetectorAugmentation) and keys.random and self._network.takes_other_sizes):
            return self._network.size
        # The largest comes first, to show at once whether memory suffices; and last, as in Darknet.
        largest = period == 0 or iterations - 10 * period <= min(100, iterations // 10)
        return augment.multi_scale(self._network.size, keys, np.random.default_rng([self._seed, 1, period]), largest)

    def batch(self, numbers: Sequence[int], size: Size, each: Callable[..., Iterable[augment.Example]] = map) -> Batch:
        examples = list(each(lambda number: self._example(number, size), numbers))
        pixels = np.stack([np.asarray(example.image).reshape(size[1], size[0], -1) for example in examples])
        return Batch(pixels, [example.labels for example in examples])

    def _example(self, number: int, size: Size) -> augment.Example:
        network, rng = self._network, np.random.default_rng([self._seed, 0, number])

        def draw() -> augment.Example:
            sample = self._samples[rng.integers(len(self._samples))]
            labels = (
                sample.labels if network.heads else np.float32(1) * (np.arange(network.classes) == sample.labels[0, 0])
            )
            return augment.Example(read_image(sample.image, network.input.channels), labels)

        if isinstance(self._keys, DetectorAugmentation):
            return augment.for_detector(draw, size, self._keys, network.letterbox, rng)
        return augment.for_classifier(draw, size, self._keys, rng)
