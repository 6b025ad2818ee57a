"""Running an export beside the ModuleList, and measuring how far apart they are."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from darknet_py.export.options import ExportOptions
from darknet_py.graph import ops
from darknet_py.model import Model
from darknet_py.network import Network
from darknet_py.nn import Darknet
from darknet_py.pictures.resize import Size
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError, ShapeError

TOLERANCE = 1e-3
_ROUNDING_MARGIN = 4
_SMALL_SIDE = 192


class Written(NamedTuple):
    """How to run an export. Both functions take the inputs of successive calls, and return the last call's results.

    `form` turns an output of the ModuleList into what the export should give.
    """

    outputs: Callable[[Sequence[Array]], list[Array]]
    layers: Callable[[Sequence[Array]], dict[int, Array]]
    form: Callable[[Array], Array] = np.asarray


def in_torch(load: Callable[[], nn.Module], **options: bool) -> Written:
    def run(module: nn.Module, inputs: Sequence[Array]) -> list[Array]:
        with torch.inference_mode():
            last = [module(torch.from_numpy(x), **options) for x in inputs][-1]
        return [output.detach().numpy() for output in (last if isinstance(last, list) else [last])]

    def layers(inputs: Sequence[Array]) -> dict[int, Array]:
        module, found = load(), dict[int, Array]()

        def record(index: int, layer: nn.Module, arguments: Any, output: torch.Tensor) -> None:
            found[index] = output.detach().numpy()

        for name, layer in module.named_modules():
            if match := re.fullmatch(r"(?:layer|module_list\.)(\d+)", name):
                layer.register_forward_hook(partial(record, int(match[1])))
        run(module, inputs)
        return found

    return Written(lambda inputs: run(load(), inputs), layers)


def compare_outputs(model: Model, written: Written, options: ExportOptions) -> float:
    """The largest difference on a random input. If an exact export is too far off, the error names the layer."""
    network = model.network
    shape = network.shapes(options.size or _small_size(network))[network.input][1:]
    generator = np.random.default_rng(0)
    inputs = [generator.random((options.batch or 1, *shape), np.float32) for _ in range(2 if network.states else 1)]
    raw = options.raw and bool(network.heads)
    reference = in_torch(lambda: Darknet(model), raw=raw)
    found, expected = written.outputs(inputs), list(map(written.form, reference.outputs(inputs)))
    if not all(np.isfinite(ours[np.isfinite(theirs)]).all() for ours, theirs in zip(found, expected, strict=True)):
        raise DarknetError(f"the {options.precision} export gives values that are not finite; nothing was written")
    if options.precision == "fp16":  # A runtime may compute in float32 on a CPU, and would not overflow here.
        for index, output in reference.layers(inputs).items():
            if not network.layers[index].head and np.abs(output).max() > np.finfo(np.float16).max:
                raise DarknetError(
                    f"{network.layers[index]} gives values that are not finite in fp16; nothing was written"
                )
    largest = max(map(difference, found, expected))
    if largest > TOLERANCE and is_exact(network, options):
        # Some weights magnify rounding so much that float32 is no closer to the true result than that.
        precise = in_torch(lambda: Darknet(model).double(), raw=raw).outputs([x.astype(np.float64) for x in inputs])
        if largest > _ROUNDING_MARGIN * max(map(difference, map(written.form, precise), expected)):
            ours, theirs = written.layers(inputs), reference.layers(inputs)
            differing = (i for i in sorted(ours.keys() & theirs.keys()) if difference(ours[i], theirs[i]) > TOLERANCE)
            raise DarknetError(
                f"the export differs from the ModuleList by {largest:.1e}, "
                f"first in {network.layers[next(differing, -1)]}; nothing was written"
            )
    return largest


def difference(found: Array, expected: Array) -> float:
    """The largest error, relative to the value or, if that is smaller, to the root mean square."""
    if found.shape != expected.shape:
        return np.inf
    parts = [(found, expected, 1e-12)]
    if found.ndim == 3:  # Boxes and probabilities have scales of their own.
        parts = [(found[..., :4], expected[..., :4], 1e-12), (found[..., 4:], expected[..., 4:], 1)]
    errors = [0.0]
    for ours, theirs, floor in parts:
        ours, theirs = ours[np.isfinite(theirs)], theirs[np.isfinite(theirs)].astype(np.float64)
        if theirs.size:
            scale = np.maximum(np.abs(theirs), max(np.sqrt(np.mean(theirs**2)), floor))
            errors.append(float(np.nan_to_num(np.abs(ours - theirs) / scale, nan=np.inf).max()))
    return max(errors)


def _small_size(network: Network) -> Size:
    """Where the size is free, one that is quick to run: the largest cfgs take minutes at their own."""
    width, height = network.size
    for divisor in range(min(width, height) // _SMALL_SIDE * network.takes_other_sizes, 1, -1):
        with suppress(ShapeError):
            network.shapes(size := (width // divisor, height // divisor))
            return size
    return network.size


def is_exact(network: Network, options: ExportOptions) -> bool:
    """A binarised layer turns rounding into differences of any size."""
    binarised = any(value.op == ops.Math("step") for layer in network.layers for value in layer.values)
    return options.precision == "fp32" and not binarised
