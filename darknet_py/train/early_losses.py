"""The deltas of YOLOv2's [region] and YOLOv1's [detection] (region_layer.c, detection_layer.c)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from darknet_py.heads import Detection, Region
from darknet_py.nn.boxes import area, overlap
from darknet_py.train.slots import Grid, Truths, centred, class_errors, firsts, lasts, tree_errors

_WARM_UP_IMAGES = 12_800


@dataclass(frozen=True)
class Scales:
    object_scale: float = 1.0
    noobject_scale: float = 1.0
    class_scale: float = 1.0
    coord_scale: float = 1.0
    rescore: bool = False


@dataclass(frozen=True)
class RegionKeys(Scales):
    thresh: float = 0.5
    bias_match: bool = False
    focal_loss: bool = False
    classfix: int = 0


@dataclass(frozen=True)
class DetectionKeys(Scales):
    forced: bool = False


def region_deltas(head: Region, keys: RegionKeys, raw: Tensor, truths: Truths, seen: int) -> Tensor:
    grid = Grid(raw, raw.new_tensor(head.anchors) / raw.new_tensor([raw.shape[3], raw.shape[2]]))
    entries, every = grid.entries, torch.arange(len(grid.entries), device=raw.device)
    offsets, objectness = entries[:, :2].sigmoid(), entries[:, head.coords].sigmoid()
    boxes, slope = grid.boxes(every, offsets, entries[:, 2:4].exp()), objectness * (1 - objectness)
    delta = torch.zeros_like(entries)

    def teach_boxes(slot: Tensor, wanted: Tensor, scale: float) -> None:
        own = offsets[slot]
        delta[slot, :2] = scale * (wanted[:, :2] * grid.sides - grid.cell(slot) - own) * own * (1 - own)
        delta[slot, 2:4] = scale * ((wanted[:, 2:] / grid.anchor(slot)).log() - entries[slot, 2:4])

    def teach_classes(slot: Tensor, class_id: Tensor, scale: Tensor | float) -> None:
        logits = entries[slot, head.coords + 1 :]
        squashed = {"softmax": logits.softmax(1), "logistic": logits.sigmoid(), "linear": logits}[head.class_activation]
        errors = (
            tree_errors(logits, class_id, head.tree) if head.tree else class_errors(squashed, class_id, keys.focal_loss)
        )
        delta[slot, head.coords + 1 :] = scale * errors

    best, row = grid.best_truths(every, boxes, truths)
    wanted = best if keys.classfix == -1 else objectness * (best > keys.thresh)
    delta[:, head.coords] = keys.noobject_scale * (wanted - objectness) * slope
    if keys.classfix > 0:
        good = every[best > keys.thresh]
        teach_classes(
            good, truths.class_id[row[good]], keys.class_scale * objectness[good, None] ** (keys.classfix == 2)
        )
    if seen < _WARM_UP_IMAGES:
        teach_boxes(every, grid.boxes(every, torch.full_like(offsets, 0.5), torch.ones_like(offsets)), 0.01)

    choices = grid.slot_at(
        truths.image[:, None], torch.arange(grid.count, device=raw.device), truths.boxes[:, None, :2]
    )
    sizes = grid.anchor(choices) if keys.bias_match else boxes[choices, 2:]
    slot = choices.gather(1, overlap(centred(sizes), centred(truths.boxes[:, None, 2:])).argmax(1, keepdim=True))[:, 0]
    slot, found = slot[lasts(slot)], truths.take(lasts(slot))
    teach_boxes(slot, found.boxes, keys.coord_scale)
    teach_classes(slot, found.class_id, keys.class_scale)
    target = overlap(boxes[slot], found.boxes) if keys.rescore else 1
    delta[slot, head.coords] = keys.object_scale * (target - objectness[slot]) * slope[slot]
    return grid.as_input(delta)


def detection_deltas(head: Detection, keys: DetectionKeys, raw: Tensor, truths: Truths) -> Tensor:
    cells, count = head.side**2, len(head.anchors)
    lengths = [cells * head.classes, cells * count, cells * count * 4]
    classes, confidences, boxes = (
        part.reshape(len(raw) * cells, -1) for part in torch.split(raw.flatten(1), lengths, dim=1)
    )
    boxes = boxes.view(-1, count, 4)
    d_classes, d_confidences, d_boxes = (
        torch.zeros_like(classes),
        -keys.noobject_scale * confidences,
        torch.zeros_like(boxes),
    )

    place = (truths.boxes[:, :2] * head.side).clamp(0, head.side - 1).long()
    cell = truths.image * cells + place[:, 1] * head.side + place[:, 0]
    cell, place, found = cell[firsts(cell)], place[firsts(cell)], truths.take(firsts(cell))
    offsets, sizes = found.boxes[:, :2] * head.side - place, found.boxes[:, 2:]
    d_classes[cell] = keys.class_scale * class_errors(
        classes[cell].softmax(1) if head.softmax else classes[cell], found.class_id
    )

    truth = torch.cat([offsets / head.side, sizes], dim=1)[:, None]
    guesses = torch.cat([boxes[cell, :, :2] / head.side, boxes[cell, :, 2:] ** (2 if head.sqrt else 1)], dim=2)
    overlaps = overlap(guesses, truth)
    chosen = torch.where(overlaps.amax(1) > 0, overlaps.argmax(1), (guesses - truth).square().sum(2).argmin(1))
    if keys.forced:
        chosen = (area(sizes) < 0.1).long().clamp_max(count - 1)
    target = overlaps.gather(1, chosen[:, None])[:, 0] if keys.rescore else 1
    d_confidences[cell, chosen] = keys.object_scale * (target - confidences[cell, chosen])
    wanted = torch.cat([offsets, sizes.sqrt() if head.sqrt else sizes], dim=1)
    d_boxes[cell, chosen] = keys.coord_scale * (wanted - boxes[cell, chosen])
    return torch.cat([part.reshape(len(raw), -1) for part in (d_classes, d_confidences, d_boxes)], dim=1).view(
        raw.shape
    )
