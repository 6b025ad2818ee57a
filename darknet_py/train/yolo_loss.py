"""The deltas of [yolo] and [Gaussian_yolo] (yolo_layer.c, gaussian_yolo_layer.c, box.c)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from darknet_py.heads import GaussianYolo, Yolo
from darknet_py.nn.boxes import area, aspect_angle, edges, outer_sides, overlap
from darknet_py.train.slots import Grid, Truths, centred, class_errors, firsts, lasts

IOU_KINDS = ("iou", "giou", "diou", "ciou")


@dataclass(frozen=True)
class YoloKeys:
    ignore_thresh: float = 0.5
    truth_thresh: float = 1.0
    iou_thresh: float = 1.0
    iou_thresh_kind: str = "iou"
    iou_loss: str = "mse"
    iou_normalizer: float = 0.75
    obj_normalizer: float = 1.0
    cls_normalizer: float = 1.0
    uc_normalizer: float = 1.0
    delta_normalizer: float = 1.0
    max_delta: float = math.inf
    label_smooth_eps: float = 0.0
    focal_loss: bool = False
    objectness_smooth: bool = False
    counters_per_class: tuple[float, ...] = ()


class YoloDeltas:
    """`result` is minus the gradient at `raw`, for an input of `size` pixels. `cost` is for display."""

    def __init__(self, head: Yolo, keys: YoloKeys, raw: Tensor, truths: Truths, size: Tensor) -> None:
        self.head, self.keys, self.gaussian = head, keys, isinstance(head, GaussianYolo)
        self.all_anchors = raw.new_tensor(head.all_anchors) / size
        self.grid = Grid(raw, self.all_anchors[list(head.mask)])
        entries = self.grid.entries
        squashed = entries if head.new_coords else entries.sigmoid()
        # A Gaussian head has an uncertainty after each coordinate.
        self.means = slice(0, head.coords, head.coords // 4)
        self.offsets = squashed[:, self.means][:, :2] * head.scale_x_y - (head.scale_x_y - 1) / 2
        self.sizes, self.spreads = entries[:, self.means][:, 2:], squashed[:, 1:8:2]
        self.objectness, self.probabilities = squashed[:, head.coords], squashed[:, head.coords + 1 :]
        counts = raw.new_tensor(keys.counters_per_class or [1] * head.classes)
        self.rarity = (counts.max() / counts.clamp_min(1)).clamp_max(keys.max_delta if keys.counters_per_class else 1)

        self.delta = torch.zeros_like(entries)
        self.d_boxes, self.d_objectness = self.delta[:, : head.coords], self.delta[:, head.coords]
        self.d_classes = self.delta[:, head.coords + 1 :]
        self._misfit = raw.new_zeros(())
        self._every_slot(truths)
        slot = self._each_truth(truths)
        if keys.iou_thresh < 1 or self.gaussian:
            slot = slot[self.d_objectness[slot] != 0]
            self.d_boxes[slot] /= (self.d_classes[slot] > 0).sum(dim=1, keepdim=True).clamp_min(1)
        # The deltas of the IoU losses do not shrink as boxes improve, so 1 - IoU stands in for them.
        by_deltas = keys.iou_loss == "mse" and not self.gaussian
        self.cost = (
            self.delta.square().sum() if by_deltas else self.delta[:, head.coords :].square().sum() + self._misfit
        )
        self.result = self.grid.as_input(self.delta * keys.delta_normalizer)

    def _every_slot(self, truths: Truths) -> None:
        """Push the objectness down, unless the slot's box is good already."""
        keys, weight = self.keys, self.keys.obj_normalizer
        self.d_objectness[:] = -weight * self.objectness
        has_class = self.probabilities.amax(dim=1) > 0.25
        slot = (has_class | (keys.truth_thresh < 1)).nonzero()[:, 0]
        best, row = self.grid.best_truths(slot, self._boxes(slot), truths)

        good = (best > keys.ignore_thresh) & has_class[slot]
        target = best ** (2 if self.gaussian else 1) if keys.objectness_smooth else self.objectness[slot]
        self.d_objectness[slot[good]] = weight * (target - self.objectness[slot])[good]
        if keys.objectness_smooth and self.gaussian:
            self._teach_classes(slot[good], truths.class_id[row[good]])

        perfect = best > keys.truth_thresh
        slot, found, target = slot[perfect], truths.take(row[perfect]), best[perfect] ** (2 * keys.objectness_smooth)
        self.d_objectness[slot] = weight * (target - self.objectness[slot])
        self._teach_classes(slot, found.class_id)
        self._teach_boxes(slot, found)
        if keys.objectness_smooth:
            missing = target - self.probabilities[slot, found.class_id]
            self.d_classes[slot, found.class_id] = self.rarity[found.class_id] * missing

    def _each_truth(self, truths: Truths) -> Tensor:
        """Teach the slots of its cell whose anchors suit it. Returns the slots with a box to learn, each once."""
        keys, mask = self.keys, torch.tensor(self.head.mask, device=truths.image.device)
        shapes, anchors = centred(truths.boxes[:, None, 2:]), centred(self.all_anchors)
        suits = overlap(shapes, anchors).argmax(dim=1, keepdim=True) == mask
        if keys.iou_thresh < 1:
            suits |= overlap(anchors[mask], shapes, keys.iou_thresh_kind) > keys.iou_thresh
        row, anchor = suits.nonzero().unbind(1)
        found = truths.take(row)
        slot = self.grid.slot_at(found.image, anchor, self._point(found.boxes))

        self._teach_boxes(slot, found)
        self._teach_classes(slot, found.class_id)
        wins = (
            firsts(slot) & (self.d_objectness[slot] == 0)
            if keys.objectness_smooth and not self.gaussian
            else lasts(slot)
        )
        missing = self.rarity[found.class_id] * keys.obj_normalizer * (1 - self.objectness[slot])
        self.d_objectness[slot[wins]] = missing[wins]
        return self.d_boxes.any(dim=1).nonzero()[:, 0]

    def _teach_classes(self, slot: Tensor, class_id: Tensor) -> None:
        """The first truth of a slot sets all its classes, and later ones only add their own."""
        keys, new = self.keys, firsts(slot) & (self.d_classes[slot, class_id] == 0)
        focal = keys.focal_loss and not self.gaussian
        self.d_classes[slot[new]] = class_errors(
            self.probabilities[slot[new]], class_id[new], focal, keys.label_smooth_eps
        )
        if keys.counters_per_class and not focal:
            self.d_classes[slot[new], class_id[new]] *= self.rarity[class_id[new]] * keys.cls_normalizer
        slot, class_id = slot[~new], class_id[~new]
        missing = 1 - keys.label_smooth_eps / 2 - self.probabilities[slot, class_id]
        self.d_classes[slot, class_id] = self.rarity[class_id] * missing

    def _teach_boxes(self, slot: Tensor, found: Truths) -> None:
        keys, truth = self.keys, found.boxes
        weight, smallness = keys.iou_normalizer * self.rarity[found.class_id, None], 2 - area(truth[:, 2:])[:, None]
        ratio = truth[:, 2:] / self.grid.anchor(slot)
        errors = torch.cat(
            [
                self._point(truth) * self.grid.sides - self.grid.cell(slot) - self.offsets[slot],
                ((ratio / 4).sqrt() if self.head.new_coords else ratio.log()) - self.sizes[slot],
            ],
            dim=1,
        )
        change = self.d_boxes.new_zeros(len(slot), self.head.coords)
        if self.gaussian:
            spread = self.spreads[slot]
            z = errors / spread
            density = (-(z**2) / 2).exp() / (math.sqrt(2 * math.pi) * (spread + 0.3))
            pull = smallness / 2 * density / (density + 1e-9)
            change[:, 0::2] = weight * pull * z / spread
            change[:, 1::2] = keys.uc_normalizer * pull * (z**2 / spread - 1 / (spread + 0.3))
        else:
            change[:] = weight * smallness * errors
        boxes = self._boxes(slot)
        self._misfit += keys.iou_normalizer * (1 - overlap(boxes, truth)).sum()
        if keys.iou_loss != "mse":
            slope = _overlap_slope(boxes, truth, keys.iou_loss)
            slope[:, :2] -= self._to_centre * slope[:, 2:]
            slope[:, 2:] *= 1 if self.head.new_coords else self.sizes[slot].exp()
            change[:, self.means] = weight * slope
        if keys.iou_loss != "mse" or self.gaussian:
            change = change.nan_to_num(0, 0, 0).clamp(-keys.max_delta, keys.max_delta)
        self.d_boxes.index_add_(0, slot, change)

    @property
    def _to_centre(self) -> float:
        return self.head.to_centre if isinstance(self.head, GaussianYolo) else 0

    def _point(self, boxes: Tensor) -> Tensor:
        """The centre or corner that the head predicts."""
        return boxes[:, :2] - self._to_centre * boxes[:, 2:]

    def _boxes(self, slot: Tensor) -> Tensor:
        sizes = self.sizes[slot]
        boxes = self.grid.boxes(slot, self.offsets[slot], 4 * sizes**2 if self.head.new_coords else sizes.exp())
        boxes[:, :2] += self._to_centre * boxes[:, 2:]
        return boxes


def _overlap_slope(box: Tensor, truth: Tensor, kind: str) -> Tensor:
    """dx_box_iou, for x, y, width and height. It is not the true derivative, but every cfg's rates were tuned to it."""
    (low, high), (true_low, true_high) = edges(box), edges(truth)
    inner, outer = torch.minimum(high, true_high) - torch.maximum(low, true_low), outer_sides(box, truth)
    shared, hull, apart = area(inner)[:, None], area(outer)[:, None], (inner <= 0).any(dim=1, keepdim=True)
    union = area(box[:, 2:])[:, None] + area(truth[:, 2:])[:, None] - shared
    beyond_low, beyond_high = (low < true_low).float(), (high > true_high).float()

    def along(sign: int, inside: Tensor, beyond: Tensor) -> Tensor:
        """As the low or the high edges move."""
        d_shared = sign * inner.flip(1) * inside
        d_union = sign * box[:, 2:].flip(1) - d_shared
        slope = torch.where(union > 0, (union * d_shared - shared * d_union) / union**2, 0)
        if kind != "giou":
            return slope
        return torch.where(apart, 0, slope) + (hull * d_union - union * sign * outer.flip(1) * beyond) / hull**2

    at_low, at_high = along(-1, low > true_low, beyond_low), along(1, high < true_high, beyond_high)
    slope = torch.cat([at_low + at_high, at_high - at_low], dim=1)
    if kind not in ("diou", "ciou"):
        return slope
    toward, diagonal = truth[:, :2] - box[:, :2], outer.square().sum(dim=1, keepdim=True)
    stretch = outer * toward.square().sum(dim=1, keepdim=True) / diagonal**2
    shift, growth = 2 * (toward / diagonal - stretch * (beyond_high - beyond_low)), stretch * (beyond_high + beyond_low)
    if kind == "ciou":
        angle = aspect_angle(box, truth)[:, None]
        mismatch = (2 / math.pi * angle) ** 2
        share = mismatch / (1 - shared / union + mismatch + 1e-6)
        growth += 8 / math.pi**2 * share * angle * box[:, 2:].flip(1) * box.new_tensor([1, -1])
    return torch.where(apart, 0, slope) + torch.cat([shift, growth], dim=1)
