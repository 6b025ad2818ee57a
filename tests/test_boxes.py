import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py.pictures import boxes
from darknet_py.pictures.boxes import corners, suppress


def naive_overlap(a, b, power):
    inner = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    iou = inner / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - inner)
    diagonal = (max(a[2], b[2]) - min(a[0], b[0])) ** 2 + (max(a[3], b[3]) - min(a[1], b[1])) ** 2
    distance = ((a[0] + a[2] - b[0] - b[2]) / 2) ** 2 + ((a[1] + a[3] - b[1] - b[3]) / 2) ** 2
    return iou if power is None else iou - (distance / diagonal) ** power


@given(
    seed=st.integers(0, 10**6),
    count=st.integers(0, 120),
    threshold=st.sampled_from([0, 0.2, 0.45, 0.9]),
    power=st.sampled_from([None, 0.6, 1.0]),
)
def test_matches_the_naive_loop(monkeypatch, seed, count, threshold, power):
    monkeypatch.setattr(boxes, "_PAIRS_AT_ONCE", 200)
    monkeypatch.setattr(boxes, "_BOXES_AT_ONCE", 20)
    generator = np.random.default_rng(seed)
    xyxy = corners(generator.uniform([0, 0, 0.05, 0.05], [0.6, 0.6, 0.6, 0.6], (count, 4)))
    scores, class_id = generator.random(count).round(1), generator.integers(0, 3, count)
    kept = []
    for i in sorted(range(count), key=lambda i: -scores[i]):
        if all(class_id[i] != class_id[j] or naive_overlap(xyxy[i], xyxy[j], power) <= threshold for j in kept):
            kept.append(i)
    assert suppress(xyxy, scores, class_id, threshold, power).tolist() == kept


@pytest.mark.parametrize(("threshold", "kept"), [(0.5, [0, 1]), (0.4999, [0])])
def test_the_threshold_is_strict(threshold, kept):
    xyxy = np.float32([[0, 0, 4, 1], [2, 0, 4, 1]])
    assert suppress(xyxy, np.float32([0.9, 0.8]), np.zeros(2, int), threshold).tolist() == kept


def test_boxes_without_area_suppress_nothing():
    assert suppress(
        np.zeros((3, 4), np.float32), np.float32([0.1, 0.3, 0.2]), np.zeros(3, int), 0.45, 0.6
    ).tolist() == [1, 2, 0]


def test_a_flood_of_boxes_on_one_object_needs_little_memory():
    generator = np.random.default_rng(0)
    xyxy = corners(generator.uniform([0.49, 0.49, 0.5, 0.5], 0.51, (20_000, 4)))
    scores = generator.random(len(xyxy))
    tracemalloc.start()
    kept = suppress(xyxy, scores, np.zeros(len(xyxy), int), 0.45)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept.tolist() == [scores.argmax()]
    assert peak < 50e6
