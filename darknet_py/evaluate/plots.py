"""Precision-recall curves and the confusion matrix, as pictures."""

import warnings
from pathlib import Path

import numpy as np

from darknet_py.evaluate.scores import Evaluation
from darknet_py.pictures.drawing import colour
from darknet_py.support.extras import needing
from darknet_py.support.writing import DRAWN, check_derived, replacing

with needing("eval"):
    from matplotlib import rc_context
    from matplotlib.colors import PowerNorm
    from matplotlib.figure import Figure

__all__ = ["Figure", "plot_paths", "save_figure", "save_plots"]
_NAMED_CURVES, _MATRIX_CLASSES = 8, 30


def plot_paths(folder: Path) -> list[Path]:
    return [folder / "precision-recall.png", folder / "confusion.png"]


def save_plots(evaluation: Evaluation, folder: Path) -> list[Path]:
    check_derived(paths := plot_paths(folder))
    # A class name is text, whatever dollar signs or alphabets it has.
    with rc_context({"text.parse_math": False}), warnings.catch_warnings(action="ignore", category=UserWarning):
        for path, plot in zip(paths, (_curves, _confusion), strict=True):
            save_figure(plot(evaluation), path)
    return paths


def save_figure(figure: Figure, path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=120, metadata={"comment": DRAWN})


def _commonest(evaluation: Evaluation, count: int) -> list[int]:
    order = np.argsort(-evaluation.truths, kind="stable")[:count]
    return [int(class_id) for class_id in order if evaluation.truths[class_id]]


def _curves(evaluation: Evaluation) -> Figure:
    figure = Figure(figsize=(8.5, 5.5), layout="constrained")
    axes, lines, labels = figure.subplots(), [], []
    for rank, class_id in enumerate(_commonest(evaluation, 200)):
        precision, recall = evaluation.curve(class_id)
        envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
        points = np.r_[0, recall, recall[-1:].sum()], np.r_[envelope[0], envelope]
        if rank < _NAMED_CURVES:
            lines += axes.step(*points, color=np.divide(colour(rank), 290), linewidth=2, zorder=3)
            labels.append(f"{evaluation.names[class_id]}  {evaluation.average_precisions[class_id]:.3f}")
        else:
            axes.step(*points, color="0.88", linewidth=0.7)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.set_title(f"mAP@{evaluation.iou:g} = {evaluation.map:.4f}")
    figure.legend(lines, labels, loc="outside right upper", title="Commonest classes, AP", frameon=False)
    return figure


def _confusion(evaluation: Evaluation) -> Figure:
    shown = _commonest(evaluation, _MATRIX_CLASSES)
    pairs = evaluation.confusion()
    has_others = any(class_id >= 0 and class_id not in shown for pair in pairs for class_id in pair)
    names = [evaluation.names[class_id] for class_id in shown]
    names += ["(others)", "(nothing)"] if has_others else ["(nothing)"]
    place = {class_id: index for index, class_id in enumerate(shown)} | {-1: len(names) - 1}
    matrix = np.zeros((len(names), len(names)), int)
    for (truth, guess), count in pairs.items():
        matrix[place.get(truth, len(shown)), place.get(guess, len(shown))] += count

    side = 4.5 + 0.2 * len(names)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes, shares = figure.subplots(), matrix / np.maximum(1, matrix.sum(axis=1, keepdims=True))
    axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.7, 0, 1))
    for row, column in zip(*np.nonzero(matrix), strict=True):
        ink = "white" if shares[row, column] > 0.5 else "black"
        axes.text(
            column, row, matrix[row, column], ha="center", va="center", color=ink, fontsize=7 if names[15:] else 11
        )
    axes.set_xticks(range(len(names)), names, rotation=90)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Found as", ylabel="Labelled as", title=f"At threshold {evaluation.threshold:g}")
    return figure
