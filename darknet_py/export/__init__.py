"""Writing a model for other runtimes. `checked.export` is the way in."""

from darknet_py.export.options import ExportOptions, Report

__all__ = ["ExportOptions", "Report"]
