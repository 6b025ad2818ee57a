"""`pictures.boxes` for tensors on any device. Boxes are centre x, centre y, width and height on the last axis."""

from math import pi

import torch
from torch import Tensor


def edges(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """(left, top) and (right, bottom)."""
    return boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2


def area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def overlap(a: Tensor, b: Tensor, kind: str = "iou") -> Tensor:
    """IoU, broadcast over the leading axes; or giou, diou or ciou, each of which takes a penalty off it."""
    (a_low, a_high), (b_low, b_high) = edges(a), edges(b)
    shared = area((torch.minimum(a_high, b_high) - torch.maximum(a_low, b_low)).clamp_min(0))
    union = area(a[..., 2:]) + area(b[..., 2:]) - shared
    iou = shared / union.clamp_min(1e-30)
    if kind == "giou":
        return iou - 1 + union / area(outer_sides(a, b)).clamp_min(1e-30)
    if kind == "ciou":
        mismatch = (2 / pi * aspect_angle(a, b)) ** 2
        return iou - centre_distance(a, b) - mismatch**2 / (1 - iou + mismatch + 1e-6)
    return iou - centre_distance(a, b) ** 0.6 if kind == "diou" else iou


def outer_sides(a: Tensor, b: Tensor) -> Tensor:
    (a_low, a_high), (b_low, b_high) = edges(a), edges(b)
    return torch.maximum(a_high, b_high) - torch.minimum(a_low, b_low)


def centre_distance(a: Tensor, b: Tensor) -> Tensor:
    """Squared, over the squared diagonal of the box around both."""
    return (a[..., :2] - b[..., :2]).square().sum(-1) / outer_sides(a, b).square().sum(-1).clamp_min(1e-30)


def aspect_angle(a: Tensor, b: Tensor) -> Tensor:
    return torch.atan2(b[..., 2], b[..., 3]) - torch.atan2(a[..., 2], a[..., 3])
