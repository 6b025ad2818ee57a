"""Scoring a detector against labelled pictures."""

from darknet_py.evaluate.scores import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
