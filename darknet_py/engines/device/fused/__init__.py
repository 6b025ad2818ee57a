"""The GPU engine's own kernels, in Triton. Importing this package needs Triton."""

from darknet_py.engines.device.fused.detection import BoxFinder, can_decode
from darknet_py.engines.device.fused.graph import FusedGraph
from darknet_py.engines.device.fused.resize import resize

__all__ = ["BoxFinder", "FusedGraph", "can_decode", "resize"]
