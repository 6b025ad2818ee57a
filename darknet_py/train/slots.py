"""What the losses of the heads with anchors share: truths and slots as flat tables.

A slot is an anchor in a cell of a picture. Darknet loops over truths, and a later one may overwrite what an earlier
one wrote; here that order is the order of rows, and `firsts` and `lasts` pick the rows that would prevail.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from darknet_py.nn.boxes import overlap
from darknet_py.tree import Tree


class Truths(NamedTuple):
    """One row per object of a batch, picture by picture. Boxes are centres and sizes, as fractions."""

    image: Tensor
    class_id: Tensor
    boxes: Tensor

    def take(self, rows: Tensor) -> "Truths":
        return Truths(self.image[rows], self.class_id[rows], self.boxes[rows])


class Grid:
    """The slots of a head's (N, anchors * entries, H, W) input. `anchors` are fractions of the picture."""

    def __init__(self, raw: Tensor, anchors: Tensor) -> None:
        self.count, (self.images, _, height, width) = len(anchors), raw.shape
        self.cells, self.sides, self._anchors = height * width, raw.new_tensor([width, height]), anchors
        self._shape = raw.shape
        self.entries = raw.reshape(self.images, self.count, -1, self.cells).transpose(2, 3).flatten(0, 2)

    def as_input(self, rows: Tensor) -> Tensor:
        """From a row per slot back to the input's layout."""
        return rows.view(self.images, self.count, self.cells, -1).transpose(2, 3).reshape(self._shape)

    def cell(self, slot: Tensor) -> Tensor:
        return torch.stack([slot % self._shape[3], slot % self.cells // self._shape[3]], dim=1)

    def anchor(self, slot: Tensor) -> Tensor:
        return self._anchors[slot // self.cells % self.count]

    def slot_at(self, image: Tensor, anchor: Tensor | int, point: Tensor) -> Tensor:
        column, row = torch.minimum(point * self.sides, self.sides - 1).clamp_min(0).long().unbind(-1)
        return (image * self.count + anchor) * self.cells + row * self._shape[3] + column

    def boxes(self, slot: Tensor, offsets: Tensor, factors: Tensor) -> Tensor:
        return torch.cat([(self.cell(slot) + offsets) / self.sides, factors * self.anchor(slot)], dim=1)

    def best_truths(self, slot: Tensor, boxes: Tensor, truths: Truths) -> tuple[Tensor, Tensor]:
        """For each of these ascending slots, its box's highest IoU with an object of its picture, and that row."""
        best, rows = boxes.new_zeros(len(slot)), torch.zeros_like(slot)
        starts = torch.arange(self.images + 1, device=slot.device)
        own = torch.searchsorted(slot, starts * self.count * self.cells).tolist()
        theirs = torch.searchsorted(truths.image, starts).tolist()
        for image in range(self.images):
            if theirs[image] < theirs[image + 1]:
                mine, objects = slice(own[image], own[image + 1]), truths.boxes[theirs[image] : theirs[image + 1]]
                best[mine], found = overlap(boxes[mine, None], objects).nan_to_num(0).max(dim=1)
                rows[mine] = found + theirs[image]
        return best, rows


def centred(sizes: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(sizes), sizes], dim=-1)


def firsts(slot: Tensor) -> Tensor:
    """Which rows are the first with their slot."""
    unique, group = torch.unique(slot, return_inverse=True)
    order = torch.arange(len(slot), device=slot.device)
    return torch.zeros_like(unique).scatter_reduce(0, group, order, "amin", include_self=False)[group] == order


def lasts(slot: Tensor) -> Tensor:
    return firsts(slot.flip(0)).flip(0)


def class_errors(probabilities: Tensor, class_id: Tensor, focal: bool = False, smoothing: float = 0) -> Tensor:
    wanted = torch.nn.functional.one_hot(class_id, probabilities.shape[1])
    if not focal:
        return wanted * (1 - smoothing) + smoothing / 2 - probabilities
    right = probabilities.gather(1, class_id[:, None]) + 1e-15
    return -0.5 * (1 - right) * (2 * right * right.log() + right - 1) * (wanted - probabilities)


def tree_errors(logits: Tensor, class_id: Tensor, tree: Tree) -> Tensor:
    """Only the sibling groups on the way from each class to the root have something to learn."""
    errors = torch.zeros_like(logits)
    for row, node in enumerate(class_id.tolist()):
        while node >= 0:
            siblings = slice(tree.group_of[node].start, tree.group_of[node].stop)
            errors[row, siblings] = -logits[row, siblings].softmax(0)
            errors[row, node] += 1
            node = tree.parents[node]
    return errors
