"""Writing a model for other runtimes. `checked.export` is the way in."""

from darknet_py.export.options import Options, Report

__all__ = ["Options", "Report"]
