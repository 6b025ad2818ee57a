"""The GPU engine: resize, network, decoding and NMS as torch ops on one device. It runs on CPU tensors too."""

from darknet_py.engines.device.engine import DeviceEngine

__all__ = ["DeviceEngine"]
