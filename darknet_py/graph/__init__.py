"""Tensor operations with known shapes: what a cfg is lowered to, and all that the back ends see."""

from darknet_py.graph.ops import HEIGHT, WIDTH, Shape
from darknet_py.graph.value import Value, apply, blank, concat, constant, placeholder, rewrite, walk

__all__ = [
    "HEIGHT",
    "WIDTH",
    "Shape",
    "Value",
    "apply",
    "blank",
    "concat",
    "constant",
    "placeholder",
    "rewrite",
    "walk",
]
