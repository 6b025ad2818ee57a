"""Each op in torch: a module for a layer such as a convolution or a pool, and a function for the rest."""

import operator
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from typing import Any

import torch
from torch import nn

from darknet_py.graph import Value, ops
from darknet_py.nn import functional

Function = Callable[..., Any]
Recipe = partial[Any]

# Darknet's GPU path moves its running statistics at this rate.
BATCH_NORM_MOMENTUM = 0.01

ACTIVATIONS: dict[str, Recipe] = {
    "linear": partial(nn.Identity),
    "logistic": partial(nn.Sigmoid),
    "relu": partial(nn.ReLU),
    "relu6": partial(nn.ReLU6),
    "leaky": partial(nn.LeakyReLU, 0.1),
    "revleaky": partial(nn.LeakyReLU, 0.1),
    "relie": partial(nn.LeakyReLU, 0.01),
    "elu": partial(nn.ELU),
    "tanh": partial(nn.Tanh),
    "hardtan": partial(nn.Hardtanh),
    "swish": partial(nn.SiLU),
    "mish": partial(nn.Mish),
}
_MATH: dict[str, Function] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "step": functional.step,
}
_WITHOUT_SETTINGS: dict[type[ops.Op], Function] = {
    ops.Residual: operator.add,
    ops.Concat: functional.concat,
    ops.Gather: functional.gather,
    ops.Resample: functional.resample,
    ops.ShapeLike: functional.shape_like,
    ops.Repeat: functional.repeat,
    ops.Cells: functional.cells,
    ops.Extent: functional.extent,
}
_REDUCTIONS: dict[str, Function] = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}


def module_recipe(value: Value) -> Recipe | None:
    """The call that makes `value`'s module, if it has one. The standalone export prints that call."""
    return weighted_recipe(value) or _plain_recipe(value.op)


def weighted_recipe(value: Value) -> Recipe | None:
    """For a module that owns `value`'s stored arrays."""
    op, shapes = value.op, [source.shape for source in value.inputs]
    bias = len(shapes) == 3
    match op:
        case ops.Conv(stride, padding, dilation, groups) if not value.inputs[1].is_constant:
            kind = nn.Conv2d if isinstance(value.inputs[1].op, ops.Stored) else functional.DerivedConv2d
            sizes = shapes[0][1], value.channels, shapes[1][2]
            return partial(kind, *sizes, stride=stride, padding=padding, dilation=dilation, groups=groups, bias=bias)
        case ops.Deconv(stride, padding):
            sizes = shapes[0][1], value.channels, shapes[1][2]
            return partial(nn.ConvTranspose2d, *sizes, stride=stride, padding=padding, bias=bias)
        case ops.Linear():
            return partial(functional.Connected, shapes[1][1], value.channels, bias=bias)
        case ops.BatchNorm(epsilon):
            return partial(nn.BatchNorm2d, value.channels, eps=epsilon, momentum=BATCH_NORM_MOMENTUM)
    return None


def _plain_recipe(op: ops.Op) -> Recipe | None:
    match op:
        case ops.Activation():
            return ACTIVATIONS[op.name]
        case ops.State():
            return partial(functional.Memory, op.channels)
        case ops.Dropout():
            return partial(nn.Dropout, op.probability)
        case ops.Upsample():
            return partial(nn.Upsample, scale_factor=op.stride)
        case ops.Pool("max", 2, (2, 2), (0, 1)):
            return partial(nn.MaxPool2d, 2, stride=2, ceil_mode=True)
        case ops.Pool("max", size, stride, (before, after)) if before == after <= size // 2:
            return partial(nn.MaxPool2d, size, stride=stride, padding=before)
    return None


def define(op: ops.Op) -> Function:
    """What computes an op that owns no arrays, given its inputs."""
    if recipe := _plain_recipe(op):
        module: nn.Module = recipe()
        return module
    match op:
        case ops.Pool():
            pool = functional.max_pool if op.function == "max" else functional.mean_pool
            return partial(pool, size=op.size, stride=op.stride, padding=op.padding)
        case ops.Conv():
            return partial(torch.conv2d, stride=op.stride, padding=op.padding, dilation=op.dilation, groups=op.groups)
        case ops.Deconv():
            return partial(torch.conv_transpose2d, stride=op.stride, padding=op.padding)
        case ops.Linear():
            return lambda x, *arrays: nn.functional.linear(x.flatten(1), *arrays)[:, :, None, None]
        case ops.BatchNorm(epsilon):
            return lambda x, scale, bias, mean, variance: nn.functional.batch_norm(
                x, mean, variance, scale, bias, eps=epsilon
            )
        case ops.Local():
            return partial(functional.local, stride=op.stride, sides=op.sides)
        case ops.Math():
            return _MATH.get(op.function) or getattr(torch, op.function)
        case ops.Reduce():
            return partial(_REDUCTIONS[op.function], dim=op.axes, keepdim=True)
        case ops.Softmax():
            return partial(functional.softmax, groups=op.groups) if op.groups > 1 else partial(torch.softmax, dim=1)
        case ops.Crop():
            return partial(functional.crop, sides=op.sides)
        case ops.Pad():
            return partial(torch.constant_pad_nd, pad=(*op.sides, *op.sides, *op.channels), value=op.value)
        case ops.Slice():
            return partial(torch.narrow, dim=1, start=op.start, length=op.stop - op.start)
        case ops.Rearrange():
            view, result = (tuple(n if isinstance(n, int) else astuple(n) for n in d) for d in (op.view, op.result))
            return partial(functional.rearrange, view=view, order=op.order, result=result)
    return _WITHOUT_SETTINGS[type(op)]
