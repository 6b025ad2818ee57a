"""A network together with its arrays and class names, free of any framework."""

from darknet_py.model.opening import Model, assemble, open_model

__all__ = ["Model", "assemble", "open_model"]
