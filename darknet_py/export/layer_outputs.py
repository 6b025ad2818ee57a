"""Every layer's output for one input, to find the first layer at which someone's own port goes wrong."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch

from darknet_py.export.comparison import difference
from darknet_py.graph import Shape
from darknet_py.model import Model
from darknet_py.nn import Darknet
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath, reporting

INPUT = "input"


def layer_outputs(model: Model, x: Array) -> dict[str, Array]:
    """The input, and `layer_0`, `layer_1` and so on. A head's output is its decoded rows."""
    with torch.inference_mode():
        outputs = Darknet(model).layer_outputs(torch.tensor(x))
    return {INPUT: x} | {f"layer_{index}": output.numpy() for index, output in enumerate(outputs)}


def read_outputs(path: StrPath, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """The arrays of an .npz file, under our names. The one number in an array's name is its layer."""
    found: dict[str, Array] = {}
    try:
        with reporting(path), zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                stem = Path(member.filename).stem
                numbers = re.findall(r"\d{1,9}", stem)
                name = INPUT if stem.lower() == INPUT else f"layer_{int(numbers[0])}" if len(numbers) == 1 else stem
                if name not in shapes or name in found:
                    raise DarknetError(
                        f"{path} has an array called {stem}. Each must be `input`, or have a layer's number of its own "
                        f"in its name, from 0 to {len(shapes) - 2}"
                    )
                if member.file_size > 64 * np.prod(shapes[name]) + (1 << 20):
                    raise DarknetError(f"{path}: {stem} is far larger than the {shapes[name]} of the model")
                found[name] = np.lib.format.read_array(archive.open(member)).astype(np.float32)
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise DarknetError(f"{path} is not an .npz file of numbers: {error}") from None
    if not found:
        raise DarknetError(f"{path} has no arrays")
    return found


def closest_reading(theirs: Array, ours: Array) -> tuple[Array, float]:
    """Their array in our layout, and its difference from ours. It is infinite if no layout fits."""
    readings = [(reading, difference(reading, ours)) for reading in _readings(theirs, ours.shape)]
    return min(readings, key=lambda pair: pair[1], default=(theirs, np.inf))


def _readings(array: Array, shape: Shape) -> Iterator[Array]:
    """With channels first or last, with or without the batch, or flat as Darknet keeps it."""

    def fits(layout: Shape) -> bool:
        return array.shape == (np.prod(layout),) or array.squeeze().shape == tuple(n for n in layout if n > 1)

    if fits(shape):
        yield array.reshape(shape)
    if len(shape) == 4 and fits(channels_last := (1, *shape[2:], shape[1])):
        yield np.moveaxis(array.reshape(channels_last), 3, 1)
