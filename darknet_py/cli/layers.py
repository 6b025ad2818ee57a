from argparse import Namespace

import numpy as np

from darknet_py.cli.operands import split_model, trained_model
from darknet_py.export.layer_outputs import INPUT, closest_reading, layer_outputs, read_outputs
from darknet_py.model import Model
from darknet_py.pictures.images import read_pixels
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError
from darknet_py.support.writing import NPZ, check_named, replacing


def run(args: Namespace) -> int:
    cfg, weights, pictures = split_model(args.operands)
    if len(pictures) != 1 or not (args.output or args.compare):
        raise DarknetError("expected CFG WEIGHTS PICTURE, with --output or --compare")
    if args.output:
        check_named(args.output, NPZ, [cfg, weights, *pictures, args.compare])
    model = trained_model(cfg, weights, args.dialect)
    network = model.network
    network.shapes(size := args.size or network.size)
    ours = layer_outputs(
        model, network.input_for(read_pixels(pictures[0], network.input.channels), size, args.letterbox)
    )
    if args.output:
        with replacing(args.output) as scratch, scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, **ours)
        print(f"wrote {args.output}, with the input and {len(network.layers)} layers")
    if not args.compare:
        return 0
    return _compare(
        model, ours, read_outputs(args.compare, {name: x.shape for name, x in ours.items()}), args.tolerance
    )


def _compare(model: Model, ours: dict[str, Array], theirs: dict[str, Array], tolerance: float) -> int:
    status = 0
    if INPUT in theirs:
        x, error = closest_reading(theirs[INPUT], ours[INPUT])
        if status := int(error > tolerance):
            print(
                f"the input {_fault(theirs[INPUT], ours[INPUT], error)}; check the resize, RGB order and the scale 0..1"
            )
        if x.shape == ours[INPUT].shape:  # So that a small difference here is not blamed on a layer.
            ours = layer_outputs(model, x)
    compared = [(layer, name) for layer in model.network.layers if (name := f"layer_{layer.index}") in theirs]
    for count, (layer, name) in enumerate(compared):
        if (error := closest_reading(theirs[name], ours[name])[1]) > tolerance:
            print(f"{layer} is the first that differs: it {_fault(theirs[name], ours[name], error)}")
            print(f"the {count} layers compared before it agree")
            return 1
    print(f"all {len(compared)} layers compared agree within {tolerance:g}" + ", given your input" * status)
    return status


def _fault(theirs: Array, ours: Array, error: float) -> str:
    if np.isfinite(error):
        return f"is off by {error:.2g} of its size"
    return f"has the shape {theirs.shape}, not {ours.shape}" if np.isfinite(theirs).all() else "is not finite"
