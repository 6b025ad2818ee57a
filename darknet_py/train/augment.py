"""Darknet's random changes to training pictures (data.c)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageStat

from darknet_py.pictures.boxes import corners
from darknet_py.pictures.resize import Size
from darknet_py.support.arrays import Array
from darknet_py.train.recipe import Augmentation, ClassifierAugmentation, DetectorAugmentation

Random = np.random.Generator
Region = tuple[int, int, int, int]


class Example(NamedTuple):
    """`labels` are rows as in a label file, or a probability for each class."""

    image: Image.Image
    labels: Array


def for_detector(
    draw: Callable[[], Example], size: Size, keys: DetectorAugmentation, letterbox: bool, rng: Random
) -> Example:
    """`draw` gives a random example of the data set."""

    def window() -> _Window:
        return _Window.of(draw(), size, keys, letterbox, rng)

    whole, mixing = (0, 0, *size), rng.random() < 0.5
    if mixing and keys.mosaic:
        image, rows = _mosaic(window, size, keys, rng)
    else:
        windows = [window() for _ in range(2 if mixing and keys.mixup else 1)]
        image, *other = (_recolour(each.render(whole), keys, rng) for each in windows)
        image = Image.blend(image, other[0], 0.5) if other else image
        rows = np.concatenate([each.boxes() for each in windows])
    edges = rows[:, 1:].clip(0, size * 2)
    sides = edges[:, 2:] - edges[:, :2]
    labels = np.column_stack([rows[:, 0], (edges[:, :2] + sides / 2) / size, sides / size])[(sides > 1).all(axis=1)]
    return Example(image, rng.permutation(labels)[: keys.max].astype(np.float32))


def for_classifier(draw: Callable[[], Example], size: Size, keys: ClassifierAugmentation, rng: Random) -> Example:
    def one() -> Example:
        image, labels = draw()
        return Example(_recolour(_turned_crop(image, size, keys, rng), keys, rng), labels)

    (image, labels), (width, height) = one(), size
    modes = [mode for mode in ("cutmix", "mosaic") if getattr(keys, mode)] or ["mixup"] * keys.mixup
    if not modes or rng.random() < 0.5:
        return Example(image, labels)
    if (mode := rng.choice(modes)) == "mixup":
        other = one()
        return Example(Image.blend(image, other.image, 0.5), (labels + other.labels) / 2)
    if mode == "cutmix":
        w, h = (round(side * rng.uniform(0.3, 0.8)) for side in size)
        left, top = int(rng.integers(width - w + 1)), int(rng.integers(height - h + 1))
        regions = [(left, top, left + w, top + h)]
    else:
        regions = _quadrants(size, rng)[1:]
    mixed = labels.copy()
    for region in regions:
        other = one()
        image.paste(other.image.crop(region), region[:2])
        mixed += (other.labels - labels) * (region[2] - region[0]) * (region[3] - region[1]) / (width * height)
    return Example(image, mixed)


def multi_scale(size: Size, keys: DetectorAugmentation, rng: Random, largest: bool) -> Size:
    limit, step = 1.4 if keys.random == 1 else keys.random, max(1, keys.resize_step)
    factor = limit if largest else _either_way(limit, rng)
    width, height = (round(factor * side / step + 1) * step for side in size)
    return size if factor < 1 and (width > size[0] or height > size[1]) else (width, height)


@dataclass(frozen=True)
class _Window:
    """The part of a picture within `margins` (left, top, right, bottom; negative ones pad), stretched to `size`."""

    example: Example
    margins: Array
    mirrored: bool
    size: Size

    @classmethod
    def of(cls, example: Example, size: Size, keys: DetectorAugmentation, letterbox: bool, rng: Random) -> "_Window":
        sides = np.array(example.image.size * 2)
        margins = np.trunc(rng.uniform(-1, 1, 4) * np.floor(sides * keys.jitter))
        zoom = max(keys.resize, 1 / keys.resize)
        low, high = (1 - zoom) / 2, 0 if keys.resize < 1 else (1 - 1 / zoom) / 2
        margins += np.trunc(sides * rng.uniform(low, high, 2).repeat(2))
        if letterbox:
            margins -= np.tile((sides[:2] / size).max() * np.array(size) - sides[:2], 2) / 2
        # Jitter and zoom together could leave no window.
        margins *= np.tile(0.9 * sides[:2] / np.maximum(margins[:2] + margins[2:], 0.9 * sides[:2]), 2)
        return cls(example, margins, keys.flip and rng.random() < 0.5, size)

    @property
    def _step(self) -> Array:
        """Source pixels for each of ours."""
        step: Array = (self.example.image.size - self.margins[:2] - self.margins[2:]) / self.size
        return step

    def render(self, region: Region) -> Image.Image:
        image, (across, down) = self.example.image, self._step
        x = self.margins[0] + across * (self.size[0] - region[0] if self.mirrored else region[0])
        matrix = (-across if self.mirrored else across, 0, x, 0, down, self.margins[1] + down * region[1])
        return _sample(image, (region[2] - region[0], region[3] - region[1]), matrix)

    def boxes(self) -> Array:
        """Rows of class, left, top, right and bottom, in our pixels and cut off at the window's edge."""
        labels = self.example.labels
        edges = (corners(labels[:, 1:]) * (self.example.image.size * 2) - np.tile(self.margins[:2], 2)) / np.tile(
            self._step, 2
        )
        if self.mirrored:
            edges[:, [0, 2]] = self.size[0] - edges[:, [2, 0]]
        return np.column_stack([labels[:, 0], edges.clip(0, self.size * 2)])


def _mosaic(
    window: Callable[[], _Window], size: Size, keys: DetectorAugmentation, rng: Random
) -> tuple[Image.Image, Array]:
    """Each quadrant shows the corner of its window that faces the cut, at full scale."""
    pieces, rows = [], []
    for index, quadrant in enumerate(_quadrants(size, rng)):
        tile, after_cut = window(), np.array([index % 2, index // 2], bool)
        # The margins, as indices, that face the cut before any mirroring.
        facing = np.where(after_cut ^ (tile.mirrored, False), (0, 1), (2, 3))
        if rng.random() < 0.5:
            margins = np.zeros(4)
            margins[facing] = tile.margins[:2] + tile.margins[2:]
            tile = replace(tile, margins=margins)
        extent = np.subtract(quadrant[2:], quadrant[:2])
        padding = np.clip(-tile.margins[facing] * size / tile.example.image.size, 0, size - extent).astype(int)
        left, top = origin = np.where(after_cut, padding, size - extent - padding).tolist()
        pieces.append((_recolour(tile.render((left, top, left + extent[0], top + extent[1])), keys, rng), quadrant[:2]))
        boxes = tile.boxes()
        boxes[:, 1:] += np.tile(np.subtract(quadrant[:2], origin), 2)
        if keys.mosaic_bound:
            boxes[:, 1:] = boxes[:, 1:].clip(quadrant[:2] * 2, quadrant[2:] * 2)
        rows.append(boxes)
    canvas = Image.new(pieces[0][0].mode, size)
    for piece, corner in pieces:
        canvas.paste(piece, corner)
    return canvas, np.concatenate(rows)


def _quadrants(size: Size, rng: Random) -> list[Region]:
    x, y = (round(side * rng.uniform(0.2, 0.8)) for side in size)
    return [(0, 0, x, y), (x, 0, size[0], y), (0, y, x, size[1]), (x, y, *size)]


def _turned_crop(image: Image.Image, size: Size, keys: ClassifierAugmentation, rng: Random) -> Image.Image:
    aspect, shortest = _either_way(keys.aspect, rng), keys.min_crop or size[0]
    zoom = rng.integers(shortest, max(shortest, keys.max_crop or 2 * size[0]) + 1) / min(
        image.height, image.width * aspect
    )
    zooms = np.array([zoom * aspect, zoom])
    shift = rng.uniform(-1, 1, 2) * np.maximum(0, image.size * zooms - size) / 2
    angle, mirror = math.radians(rng.uniform(-keys.angle, keys.angle)), -1 if keys.flip and rng.random() < 0.5 else 1
    linear = (
        np.array([[math.cos(angle) * mirror, -math.sin(angle)], [math.sin(angle) * mirror, math.cos(angle)]])
        / zooms[:, None]
    )
    origin = np.divide(image.size, 2) + shift / zooms - linear @ size / 2
    return _sample(image, size, np.column_stack([linear, origin]).ravel().tolist())


def _sample(image: Image.Image, size: Size, matrix: Sequence[float]) -> Image.Image:
    """Bilinear and without antialiasing, as at inference. Outside the picture is its mean colour."""
    mean = tuple(map(round, ImageStat.Stat(image.resize((16, 16), Image.Resampling.NEAREST)).mean))
    return image.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=mean)


def _recolour(image: Image.Image, keys: Augmentation, rng: Random) -> Image.Image:
    if (keys.hue, keys.saturation, keys.exposure) == (0, 1, 1):
        return image
    levels = np.arange(256)
    hue = (levels + round(255 * rng.uniform(-keys.hue, keys.hue))) % 255
    saturation, value = (
        (levels * _either_way(limit, rng)).round().clip(0, 255) for limit in (keys.saturation, keys.exposure)
    )
    if image.mode != "RGB":
        return image.point(value.astype(int).tolist() * len(image.getbands()))
    return image.convert("HSV").point(np.concatenate([hue, saturation, value]).astype(int).tolist()).convert("RGB")


def _either_way(limit: float, rng: Random) -> float:
    """A factor between 1 and `limit`, or its reciprocal."""
    factor = 1 + ((limit or 1) - 1) * rng.random()
    return factor if rng.random() < 0.5 else 1 / factor
