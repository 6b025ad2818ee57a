"""A network as plain PyTorch modules."""

from darknet_py.nn.darknet import Darknet, load

__all__ = ["Darknet", "load"]
