"""One short definition per section kind: its keys, its stored arrays in file order, and its ops."""

# Importing a module registers its definitions.
from darknet_py.sections import convolution, detection, normalising, pooling, recurrent, routing, shaping  # noqa: F401
from darknet_py.sections.activations import register_activation
from darknet_py.sections.builder import Builder
from darknet_py.sections.lowering import lower
from darknet_py.sections.registry import register_section

__all__ = ["Builder", "lower", "register_activation", "register_section"]
