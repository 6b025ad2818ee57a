"""The tuned CPU engine: vector kernels written in Python and compiled by LLVM for the processor at hand."""

from darknet_py.engines.cpu.engine import TunedEngine
from darknet_py.engines.cpu.planner import beats_onnx_runtime

__all__ = ["TunedEngine", "beats_onnx_runtime"]
