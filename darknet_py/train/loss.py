"""`Loss`: Darknet's hand-written deltas, as a number that PyTorch can differentiate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from darknet_py.heads import Detection, Region, Yolo
from darknet_py.network import Layer
from darknet_py.nn import Darknet
from darknet_py.support.errors import DarknetError
from darknet_py.train.early_losses import DetectionKeys, RegionKeys, detection_deltas, region_deltas
from darknet_py.train.recipe import RecipeReader
from darknet_py.train.slots import Truths, tree_errors
from darknet_py.train.yolo_loss import IOU_KINDS, YoloDeltas, YoloKeys


class Loss:
    """The loss that a model's cfg asks for: `Loss(model)(model(x, raw=True), targets).backward()`.

    Its gradient is Darknet's, averaged over the batch. Darknet differentiates no formula, so its value is for display:
    per picture, the sum of the squared deltas, with 1 - IoU for boxes under an IoU loss; or the cross-entropy.
    """

    def __init__(self, model: Darknet, reader: RecipeReader | None = None) -> None:
        self._network, reader = model.network, reader or RecipeReader(model.network)
        self._layers = [self._network.layers[index] for index in model.ends]
        self._keys = [_read_keys(reader, layer) for layer in self._layers if layer.head]
        if not self._keys:
            self._read_classifier(reader)

    def __call__(
        self, raw: Sequence[Tensor], targets: Any, *, size: tuple[int, int] | None = None, seen: int = 100_000
    ) -> Tensor:
        """For a detector, `targets` has for each picture (n, 5) rows as in a label file: class, x, y, width, height.
        One (n, 6) tensor, with the picture's index first, does too. A classifier takes (N,) classes or (N, classes)
        probabilities.

        `size` is the input's (width, height), needed only if the strides do not divide it. While `seen`, the number of
        pictures trained on, is under 12,800, a [region] pulls its boxes towards their anchors.
        """
        if isinstance(raw, Tensor) or len(raw) != len(self._layers):
            raise DarknetError("the loss takes the list that model(x, raw=True) returns")
        raw = [x.sigmoid() if _squashes(layer) else x for layer, x in zip(self._layers, raw, strict=True)]
        with torch.no_grad():
            inputs = [x.detach().float() for x in raw]
            if self._keys:
                truths = _truths(targets, inputs[0], self._network.classes)
                heads = zip(self._layers, self._keys, inputs, strict=True)
                deltas, costs = zip(*(self._deltas(*each, truths, size, seen) for each in heads), strict=True)
                cost = torch.stack(costs).sum()
            else:
                deltas, cost = self._classify(inputs[0], torch.as_tensor(targets, device=inputs[0].device))
        pull = torch.stack([(x * delta).sum() for x, delta in zip(raw, deltas, strict=True)]).sum()
        return (cost + (pull.detach() - pull)) / len(raw[0])

    def _deltas(
        self, layer: Layer, keys: Any, x: Tensor, truths: Truths, size: tuple[int, int] | None, seen: int
    ) -> tuple[Tensor, Tensor]:
        """With the head's cost."""
        if isinstance(layer.head, Yolo):
            assert layer.head_input
            pixels = size or [self._network.input.shape[n] * x.shape[n] / layer.head_input.shape[n] for n in (3, 2)]
            head = replace(layer.head, new_coords=True) if _squashes(layer) else layer.head
            yolo = YoloDeltas(head, keys, x, truths, x.new_tensor(pixels))
            return yolo.result, yolo.cost
        if isinstance(layer.head, Region):
            delta = region_deltas(layer.head, keys, x, truths, seen)
        else:
            assert isinstance(layer.head, Detection)
            delta = detection_deltas(layer.head, keys, x, truths)
        return delta, delta.square().sum()

    def _read_classifier(self, reader: RecipeReader) -> None:
        last = self._layers[0]
        options = reader.options(last)
        if last.kind != "softmax" or options.integer("groups", 1) > 1 or options.flag("spatial"):
            raise DarknetError(
                f"{self._network.cfg.path} has neither a detection head nor a last plain [softmax] to train"
            )
        self._temperature = options.number("temperature", 1)
        self._smoothing = reader.options().number("label_smooth_eps", 0)
        # A [cost] after the softmax adds the same delta again.
        costs = [reader.options(layer) for layer in self._network.layers[last.index :] if layer.kind == "cost"]
        self._weight = (not options.flag("noloss")) + sum(cost.number("scale", 1) for cost in costs)

    def _classify(self, x: Tensor, targets: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        logits, tree = x.flatten(1) / self._temperature, self._layers[0].tree
        classes = logits.shape[1]
        if targets.shape == logits.shape[:1] and ((targets >= 0) & (targets < classes)).all():
            targets = torch.nn.functional.one_hot(targets.long(), classes)
        if targets.shape != logits.shape:
            raise DarknetError(f"targets must be {len(x)} classes from 0 to {classes - 1}, or their probabilities")
        if tree:
            row, class_id = targets.nonzero().unbind(1)
            each = tree_errors(logits[row], class_id, tree) * targets[row, class_id, None]
            errors = torch.zeros_like(logits).index_add(0, row, each)
            return (self._weight * errors.view(x.shape),), errors.square().sum()
        wanted = targets * (1 - self._smoothing) + (1 - targets) * self._smoothing / max(1, classes - 1)
        return (self._weight * (wanted - logits.softmax(1)).view(x.shape),), -(wanted * logits.log_softmax(1)).sum()


def _squashes(layer: Layer) -> bool:
    """Whether its loss is that of a logistic activation followed by a head with new_coords=1."""
    return isinstance(layer.head, Yolo) and layer.head.squashes_sizes


def _read_keys(reader: RecipeReader, layer: Layer) -> YoloKeys | RegionKeys | DetectionKeys:
    options = reader.options(layer)
    if isinstance(layer.head, Region) and (layer.head.background or layer.head.coords > 4):
        raise options.error("cannot be trained with background=1 or with masks")
    if isinstance(layer.head, Yolo) and layer.head.linear_sizes:
        raise options.error("cannot be trained with representation=lin")
    if not isinstance(layer.head, Yolo):
        return reader.read(RegionKeys, layer) if isinstance(layer.head, Region) else reader.read(DetectionKeys, layer)
    keys = reader.read(YoloKeys, layer)
    if len(keys.counters_per_class) not in (0, layer.head.classes):
        raise options.error(f"counters_per_class needs {layer.head.classes} numbers", "counters_per_class")
    return replace(
        keys,
        iou_loss=options.choice("iou_loss", "mse", ("mse", *IOU_KINDS)),
        iou_thresh_kind=options.choice("iou_thresh_kind", "iou", IOU_KINDS),
    )


def _truths(targets: Any, like: Tensor, classes: int) -> Truths:
    if getattr(targets, "ndim", 0) == 2 and targets.shape[1] == 6:
        rows = torch.as_tensor(targets, dtype=torch.float32).cpu()
        rows = rows[rows[:, 0].argsort(stable=True)]
    else:
        parts = [torch.as_tensor(part, dtype=torch.float32).cpu() for part in targets]
        if len(parts) != len(like) or any(part.numel() and part.shape[1:] != (5,) for part in parts):
            raise DarknetError(f"targets must be {len(like)} arrays of rows: class, x, y, width, height")
        rows = torch.cat([torch.nn.functional.pad(part.view(-1, 5), (1, 0), value=n) for n, part in enumerate(parts)])
    limits = torch.tensor([len(like), classes])
    if (
        (rows[:, :2] % 1).any()
        or (rows[:, :2] < 0).any()
        or (rows[:, :2] >= limits).any()
        or not (rows[:, 2:].abs() <= 1.5).all()
    ):
        raise DarknetError(f"a target is a class from 0 to {classes - 1}, then x, y, width and height as fractions")
    rows = rows[(rows[:, 4:] > 0).all(dim=1)].to(like.device)
    return Truths(rows[:, 0].long(), rows[:, 1].long(), rows[:, 2:])
