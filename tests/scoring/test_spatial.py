"""The spatial index, and the matcher that uses it, against exhaustive search."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from darkmap import Detections, Truth
from darkmap.scoring import PROTOCOLS, Scores, get_protocol
from darkmap.scoring.matching import find_nearest_truths
from darkmap.scoring.spatial import find_overlapping_pairs


def make_corners(random, count, layout):
    """Return integer corners, so that touching edges and equal IoUs are common."""
    left_top = random.integers(0, 60, (count, 2))
    size = random.integers(0, 8, (count, 2))
    if layout == "mixed sizes":
        size = size * random.choice([1, 1, 1, 20], (count, 2))
    elif layout == "one row":
        left_top[:, 1] = 0
    elif layout == "identical":
        left_top, size = left_top * 0, size * 0 + 5
    return np.hstack([left_top, left_top + size]).astype(float)


def compute_extents(a, b):
    """Return the width and height of the intersection of every box of `a` with every box of `b`."""
    return np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])


def compute_ious(a, b, pixel_pad=0):
    intersection = (compute_extents(a, b) + pixel_pad).clip(0).prod(axis=2)
    area_a, area_b = ((boxes[:, 2:] - boxes[:, :2] + pixel_pad).prod(axis=1) for boxes in (a, b))
    return intersection / np.maximum(area_a[:, None] + area_b - intersection, 1e-9)


LAYOUTS = st.sampled_from(["uniform", "mixed sizes", "one row", "identical"])


@settings(max_examples=60)
@given(st.integers(0, 999), st.integers(0, 150), st.integers(0, 300), LAYOUTS)
def test_pairs_equal_exhaustive_search(seed, count_a, count_b, layout):
    random = np.random.default_rng(seed)
    a, b = make_corners(random, count_a, layout), make_corners(random, count_b, layout)
    groups_a, groups_b = (random.choice([-7, 3, 2**40], count) for count in (count_a, count_b))
    is_same_group = groups_a[:, None] == groups_b

    intersects = is_same_group & (compute_extents(a, b) >= 0).all(axis=2)
    actual = find_overlapping_pairs(a, groups_a, b, groups_b, 0)[:2]
    np.testing.assert_array_equal(actual, np.nonzero(intersects))

    ious = compute_ious(a, b)
    *actual, actual_ious = find_overlapping_pairs(a, groups_a, b, groups_b, 0.25)
    np.testing.assert_array_equal(actual, np.nonzero(is_same_group & (ious >= 0.25)))
    np.testing.assert_array_equal(actual_ious, ious[*actual])


def test_corners_and_groups_of_different_lengths_are_rejected():
    corners, groups = np.zeros((2, 4)), np.zeros(3, int)
    with pytest.raises(ValueError, match=r"\(3, 4\); found \(2, 4\)"):
        find_overlapping_pairs(corners, groups, corners, groups, 0.5)


def make_dense_image(seed, layout):
    random = np.random.default_rng(seed)
    truth = Truth([0] * 200, random.integers(0, 2, 200), make_corners(random, 200, layout))
    corners = truth.boxes[random.integers(0, 200, 300)] + random.integers(0, 4, (300, 1)) / 2
    return truth, Detections([0] * 300, random.integers(0, 2, 300), corners, random.random(300))


@settings(max_examples=30)
@given(st.integers(0, 999), LAYOUTS, st.sampled_from(["voc12", "coco"]))
def test_nearest_truths_equal_exhaustive_search(seed, layout, protocol_name):
    (truth, detections), protocol = make_dense_image(seed, layout), PROTOCOLS[protocol_name]
    nearest = find_nearest_truths(truth, detections, protocol)
    is_other_class = detections.class_id[:, None] != truth.class_id
    for column in (0, 1):
        ious = compute_ious(detections.boxes, truth.boxes, protocol.pixel_pad)
        ious *= is_other_class == column
        expected_rows = np.where(ious.any(axis=1), ious.argmax(axis=1), -1)
        np.testing.assert_array_equal(nearest.row[:, column], expected_rows)


@settings(max_examples=40)
@given(st.integers(0, 999), LAYOUTS, st.sampled_from(["voc12", "coco"]), st.sampled_from([0, 0.3]))
def test_dense_matching_equals_exhaustive_search(seed, layout, protocol_name, iou_thresh):
    truth, detections = make_dense_image(seed, layout)
    protocol = get_protocol(protocol_name, iou_thresh=iou_thresh, max_detections=300)
    ious = compute_ious(detections.boxes, truth.boxes, protocol.pixel_pad)
    ious[detections.class_id[:, None] != truth.class_id] = -1
    expected = np.full(len(truth), -1)
    for row in np.argsort(-detections.score):
        if protocol_name == "coco":  # the last of the best unmatched objects
            row_ious = np.where(expected < 0, ious[row], -1)
            best = len(truth) - 1 - row_ious[::-1].argmax()
            is_tp = row_ious[best] >= iou_thresh
        else:  # the first of the best objects
            best = ious[row].argmax()
            is_tp = ious[row, best] > iou_thresh and expected[best] < 0
        if is_tp:
            expected[best] = row
    matches = Scores.from_boxes(truth, detections, protocol).matches
    np.testing.assert_array_equal(matches.matched_detection, expected)


def test_coordinates_that_overflow_are_indexed():
    truth, detections = make_dense_image(0, "uniform")
    overflowing_truth = replace(truth, boxes=truth.boxes * 2e306, box_format="xywh")
    assert Scores.from_boxes(overflowing_truth, detections, PROTOCOLS["voc12"]).tp == 0
