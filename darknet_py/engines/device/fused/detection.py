"""Decoding, the threshold and NMS on the card, so that only the detections come back.

A candidate is one int64 key: the bits of its score, above its place counted backwards. Its place is
`slot * classes + class`. The largest key then has the best score and, of equal scores, the first place, as on the host.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from darknet_py.engines.base import Survivors
from darknet_py.engines.device.fused.formula import as_text, divide, evaluate
from darknet_py.engines.device.fused.launch import as_map, kernel, pitch
from darknet_py.engines.device.pictures import host_buffer
from darknet_py.graph import Shape, Value, ops, placeholder, walk
from darknet_py.graph.fusion import COPY, Group
from darknet_py.heads import Head, Place
from darknet_py.pictures.boxes import LARGEST_BOX
from darknet_py.pictures.resize import Fit, Size

# NMS holds a picture's candidates in registers. It tries these sizes in turn; with more, the host takes over.
CAPACITIES = (256, 4096)
_LAST_PLACE = tl.constexpr((1 << 30) - 1)
_SLOTS_AT_ONCE, _CLASSES_AT_ONCE = 16, 128


# The first entry of a slot that a formula reads. Its further operands are the four values of the slot's `Place`.
Part = tuple[int, str]
# Each with the shape of its input.
Heads = Sequence[tuple[Head, Shape]]


class BoxFinder:
    """For heads that it `can_decode`, and for one caller at a time."""

    def __init__(self, heads: Heads, size: Size, batch: int, device: torch.device) -> None:
        self._heads = [
            (head, _parts(head), torch.tensor(head.anchors, dtype=torch.float32, device=device)) for head, _ in heads
        ]
        self._size, self._classes = size, _most_classes(heads)
        self._counts = torch.zeros(batch, dtype=torch.int32, device=device)
        self._keys = self._counts.new_empty(batch, CAPACITIES[-1], dtype=torch.int64)
        self._boxes = self._counts.new_empty(batch, _slot_count(heads), 4, dtype=torch.float32)
        self._fraction_terms = host_buffer((batch, 2, 4), torch.float32, device)
        self._rows = host_buffer((batch, CAPACITIES[-1], 6), torch.float32, device)
        self._lengths = host_buffer((batch,), torch.int32, device)

    def __call__(
        self, raw: Sequence[Tensor], fits: Sequence[Fit], threshold: float, nms: float
    ) -> list[Survivors | None]:
        """None for a picture with too many candidates, or with a NaN."""
        self._collect(raw, len(fits), threshold)
        self._fraction_terms.numpy()[: len(fits)] = [fit.fraction_terms for fit in fits]
        lengths = self._lengths.numpy()[: len(fits)]
        for capacity in CAPACITIES:
            self._suppress(len(fits), nms, capacity)
            if lengths.min() >= 0:
                break
        return [
            Survivors(rows[:count, :4].copy(), rows[:count, 4].copy(), rows[:count, 5].astype(np.int64))
            if count >= 0
            else None
            for rows, count in zip(self._rows.numpy(), lengths.tolist(), strict=False)
        ]

    def _collect(self, raw: Sequence[Tensor], pictures: int, threshold: float) -> None:
        self._counts.zero_()
        first_slot = 0
        for (head, parts, anchors), x in zip(self._heads, map(as_map, raw), strict=True):
            height, width = x.shape[2:]
            slots = len(anchors) * height * width
            _collect_candidates[triton.cdiv(slots, _SLOTS_AT_ONCE), pictures](
                *(x, anchors, self._counts, self._keys, self._boxes, float(threshold)),
                *(pitch(x), width, height, *self._size, slots, first_slot, self._boxes.shape[1]),
                *(head.entries, head.classes, self._classes),
                *chain(*parts),
                *(LARGEST_BOX, CAPACITIES[-1], _SLOTS_AT_ONCE, _CLASSES_AT_ONCE),
            )
            first_slot += slots

    def _suppress(self, pictures: int, nms: float, capacity: int) -> None:
        _greedy_nms[(pictures,)](
            *(self._counts, self._keys, self._boxes, self._fraction_terms, self._rows, self._lengths),
            *(float(nms) if nms < 1 else float("inf"), self._boxes.shape[1], self._classes),
            *(self._heads[-1][0].distance_power, CAPACITIES[-1], capacity),
            num_warps=max(1, capacity // 256),
        )
        if self._counts.is_cuda:
            torch.cuda.current_stream(self._counts.device).synchronize()


def can_decode(heads: Heads) -> bool:
    """Those with a softmax, a tree or uncertainties are left to the host."""
    if not heads or not all(head.objectness_bounds_scores and not head.tree and _parts(head) for head, _ in heads):
        return False
    return bool(_slot_count(heads) * _most_classes(heads) <= _LAST_PLACE.value)


def _slot_count(heads: Heads) -> int:
    return sum(len(head.anchors) * shape[2] * shape[3] for head, shape in heads)


def _most_classes(heads: Heads) -> int:
    return max(head.classes for head, _ in heads)


def _parts(head: Head) -> tuple[Part, ...]:
    """The head's own centre, size, objectness and probabilities as `Part`s. Empty unless all are element-wise."""
    slots, place = placeholder((1, head.entries, 1, 1)), Place(*(placeholder((1, 2, 1, 1)) for _ in Place._fields))
    parts = []
    for result in (*head.boxes(slots, place), head.objectness(slots), head.probabilities(slots)):
        match [value for value in walk([result], [slots, *place]) if not _is_arithmetic(value)]:
            case [Value(op=ops.Slice(start)) as entries] if entries.inputs == (slots,):
                formula = COPY if result is entries else Group(None, [entries, *place], result).formula
                parts.append((start, as_text(formula)))
            case _:
                return ()
    return tuple(parts)


def _is_arithmetic(value: Value) -> bool:
    return not value.shape or (isinstance(value.op, ops.Math) and value.op.function != "pow")


@kernel
def _collect_candidates(
    x: tl.tensor,
    anchors: tl.tensor,
    counts: tl.tensor,
    keys: tl.tensor,
    boxes: tl.tensor,
    threshold: tl.float32,
    x_pitch: tl.int32,
    width: tl.int32,
    height: tl.int32,
    image_width: tl.int32,
    image_height: tl.int32,
    slots: tl.int32,
    first_slot: tl.int32,
    all_slots: tl.int32,
    entries: tl.int32,
    classes: tl.int32,
    most_classes: tl.int32,
    CENTRE_START: tl.constexpr,
    CENTRE: tl.constexpr,
    SIZE_START: tl.constexpr,
    SIZE: tl.constexpr,
    OBJECTNESS_START: tl.constexpr,
    OBJECTNESS: tl.constexpr,
    PROBABILITY_START: tl.constexpr,
    PROBABILITY: tl.constexpr,
    LARGEST_BOX: tl.constexpr,
    CAPACITY: tl.constexpr,
    SLOTS: tl.constexpr,
    CLASSES: tl.constexpr,
) -> None:
    picture = tl.program_id(1)
    slot = tl.program_id(0) * SLOTS + tl.arange(0, SLOTS)[:, None]
    anchor, cell = divide(slot, height * width)
    starts = x + (picture * height * width + cell) * x_pitch + anchor * entries
    row, column = divide(cell, width)
    axis = tl.arange(0, 2)[None, :]
    place = (
        tl.where(axis == 0, column, row).to(tl.float32),
        tl.load(anchors + 2 * anchor + axis, slot < slots, 0),
        tl.where(axis == 0, width, height).to(tl.float32),
        tl.where(axis == 0, image_width, image_height).to(tl.float32),
    )
    objectness = _decode(OBJECTNESS, starts + OBJECTNESS_START, slot < slots, place)
    passing = (slot < slots) & (objectness > threshold)
    is_broken = _any(objectness != objectness)
    if _any(passing):
        box = boxes + (picture * all_slots + first_slot + slot) * 4 + axis
        centre = _decode(CENTRE, starts + CENTRE_START + axis, passing, place)
        size = _decode(SIZE, starts + SIZE_START + axis, passing, place)
        tl.store(box, tl.minimum(centre, LARGEST_BOX), passing)
        tl.store(box + 2, tl.minimum(size, LARGEST_BOX), passing)
        is_broken |= _any((centre != centre) | (size != size))
        for first_class in range(0, classes, CLASSES):
            class_id = first_class + tl.arange(0, CLASSES)[None, :]
            wanted = passing & (class_id < classes)
            score = _decode(PROBABILITY, starts + PROBABILITY_START + class_id, wanted, place) * objectness
            is_broken |= _any(score != score)
            wanted &= score > threshold
            index = tl.atomic_add(counts + picture + 0 * wanted.to(tl.int32), 1, wanted, sem="relaxed")
            backwards = ((first_slot + slot) * most_classes + class_id) ^ _LAST_PLACE
            key = score.to(tl.int32, bitcast=True).to(tl.int64) << 32 | backwards.to(tl.int64)
            tl.store(keys + picture * CAPACITY + index, key, wanted & (index < CAPACITY))
    if is_broken:
        tl.atomic_max(counts + picture, CAPACITY + 1)


@triton.jit
def _decode(FORMULA: tl.constexpr, entries: tl.tensor, wanted: tl.tensor, place: tl.tuple) -> tl.tensor:
    return evaluate(FORMULA, (tl.load(entries, wanted, 0).to(tl.float32),) + place)  # noqa: RUF005


@triton.jit
def _any(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@kernel
def _greedy_nms(
    counts: tl.tensor,
    keys: tl.tensor,
    boxes: tl.tensor,
    fraction_terms: tl.tensor,
    rows: tl.tensor,
    lengths: tl.tensor,
    threshold: tl.float32,
    all_slots: tl.int32,
    classes: tl.int32,
    DISTANCE_POWER: tl.constexpr,
    CAPACITY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`boxes.suppress` for one picture: the best candidate is written out, and removes those that it overlaps."""
    picture = tl.program_id(0)
    boxes += picture * all_slots * 4
    terms = ()
    for term in tl.static_range(8):
        terms += (tl.load(fraction_terms + picture * 8 + term),)
    count, index = tl.load(counts + picture), tl.arange(0, BLOCK)
    waiting = tl.load(keys + picture * CAPACITY + index, (index < count) & (count <= BLOCK), 0)
    box, class_id = _candidate(waiting, boxes, terms, classes)
    best, length = tl.max(waiting), 0
    while best > 0:
        best_box, best_class = _candidate(best, boxes, terms, classes)
        row = rows + (picture * CAPACITY + length) * 6
        for field in tl.static_range(4):
            tl.store(row + field, best_box[field])
        tl.store(row + 4, (best >> 32).to(tl.int32).to(tl.float32, bitcast=True))
        tl.store(row + 5, best_class.to(tl.float32))
        beaten = (class_id == best_class) & (_overlap(box, best_box, DISTANCE_POWER) > threshold)
        waiting = tl.where(beaten | (waiting == best), 0, waiting)
        best, length = tl.max(waiting), length + 1
    tl.store(lengths + picture, tl.where(count <= BLOCK, length, -1))


@triton.jit
def _candidate(key: tl.tensor, boxes: tl.tensor, terms: tl.tuple, classes: tl.tensor) -> tl.tuple:
    """Its centre and size as fractions of the picture, and its class."""
    slot, class_id = divide((~key & _LAST_PLACE).to(tl.int32), classes)
    box = ()
    for field in tl.static_range(4):
        box += ((tl.load(boxes + slot * 4 + field, key > 0, 0) - terms[field]) / terms[4 + field],)
    return box, class_id


@triton.jit
def _overlap(a: tl.tuple, b: tl.tuple, DISTANCE_POWER: tl.constexpr) -> tl.tensor:
    shared_width, whole_width = _spans(a[0], a[2], b[0], b[2])
    shared_height, whole_height = _spans(a[1], a[3], b[1], b[3])
    shared = shared_width * shared_height
    overlap = shared / tl.maximum(a[2] * a[3] + b[2] * b[3] - shared, 1e-30)
    if DISTANCE_POWER is not None:
        across, down = a[0] - b[0], a[1] - b[1]
        diagonal = whole_width * whole_width + whole_height * whole_height
        distance = (across * across + down * down) / tl.maximum(diagonal, 1e-30)
        overlap -= tl.exp2(tl.log2(tl.maximum(distance, 1e-30)) * DISTANCE_POWER)
    return overlap


@triton.jit
def _spans(a_centre: tl.tensor, a_size: tl.tensor, b_centre: tl.tensor, b_size: tl.tensor) -> tl.tuple:
    """Along one axis, the length that two boxes share, and the length around both."""
    a_start, a_end = a_centre - a_size / 2, a_centre + a_size / 2
    b_start, b_end = b_centre - b_size / 2, b_centre + b_size / 2
    shared = tl.maximum(tl.minimum(a_end, b_end) - tl.maximum(a_start, b_start), 0)
    return shared, tl.maximum(a_end, b_end) - tl.minimum(a_start, b_start)
