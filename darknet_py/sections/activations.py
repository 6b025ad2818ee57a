"""Darknet's activations (activations.h), each as one formula that every back end follows."""

from collections.abc import Callable

from darknet_py.graph import Value, ops, placeholder

Formula = Callable[[Value], Value]

ACTIVATIONS: dict[str, ops.Activation] = {}
# What PyTorch ports call them. Darknet would use relu for these names.
FOREIGN_NAMES = {"silu": "swish", "sigmoid": "logistic"}


def register_activation(name: str, formula: Formula) -> None:
    """Make `activation=name` mean `formula`, which is built from the operators and methods of `Value`."""
    name = name.lower()
    if name in ACTIVATIONS or name in FOREIGN_NAMES:
        raise ValueError(f"the activation {name} is already registered")
    ACTIVATIONS[name] = named_formula(name, formula)


def named_formula(name: str, formula: Formula) -> ops.Activation:
    argument = placeholder((1, 1, 1, 1))
    return ops.Activation(name, argument, formula(argument))


def _mish(x: Value) -> Value:
    # x * tanh(softplus(x)) with one exponential. Past 20, the factor is 1 in float32.
    e = x.minimum(20).exp()
    n = e * (e + 2)
    return x * (n / (n + 2))


def _stair(x: Value) -> Value:
    whole, half = x.floor(), (x * 0.5).floor()
    return half + (whole - half * 2) * (x - whole)


def _share(x: Value) -> Value:
    return x / (x.sum(1) + 0.0001)


_FORMULAS: dict[str, Formula] = {
    "linear": lambda x: x,
    "logistic": lambda x: x.sigmoid(),
    "loggy": lambda x: x.sigmoid() * 2 - 1,
    "relu": lambda x: x.maximum(0),
    "relu6": lambda x: x.clamp(0, 6),
    "leaky": lambda x: x.maximum(x * 0.1),
    "revleaky": lambda x: x.maximum(x * 0.1),
    "relie": lambda x: x.maximum(x * 0.01),
    "ramp": lambda x: x.maximum(0) + x * 0.1,
    "elu": lambda x: x.maximum(0) + (x.minimum(0).exp() - 1),
    "selu": lambda x: (x.maximum(0) + (x.minimum(0).exp() - 1) * 1.6732) * 1.0507,
    "gelu": lambda x: x * 0.5 * ((x * 0.797885 + x * x * x * 0.035677).tanh() + 1),
    "tanh": lambda x: x.tanh(),
    "hardtan": lambda x: x.clamp(-1, 1),
    "lhtan": lambda x: x.clamp(0, 1) * 0.999 + x * 0.001,
    "plse": lambda x: x.clamp(-4, 4) * 0.115 + x * 0.01 + 0.5,
    "stair": _stair,
    "swish": lambda x: x * x.sigmoid(),
    "mish": _mish,
    "hard_mish": lambda x: x * (x * 0.5 + 1).clamp(0, 1),
    "normalize_channels": lambda x: _share(x.maximum(0)),
    "normalize_channels_softmax": lambda x: _share(x.exp()),
    "normalize_channels_softmax_maxval": lambda x: _share((x - x.max(1)).exp()),
}
for _name, _formula in _FORMULAS.items():
    register_activation(_name, _formula)
