"""Rank the labels that a model's detections contradict.

Each detection is evidence for each kind of error. The coefficients are a logistic regression on
errors planted in a fifth of the images, for five models. benchmarks/auditing.py measures them.
"""

from typing import NamedTuple

import numpy as np

from darkmap.auditing.geometry import (
    compute_areas,
    compute_intersections,
    convert_to_corners,
    find_earlier_overlaps,
)
from darkmap.boxes import BoolArray, Detections, FloatArray, IntArray, Truth
from darkmap.scoring import PROTOCOLS
from darkmap.scoring.matching import find_nearest_truths

ERROR_KINDS = ("missing_label", "wrong_class", "poor_box")
SAME_OBJECT_IOU = 0.5

_MIN_CERTAINTY, _MAX_CERTAINTY = 0.01, 0.999
_SCORE_TOLERANCE = 0.5  # how far a probability may lie outside [0, 1]
_MAX_OUTLIER_FRACTION = 0.01
_MIN_SWAPPED_COUNT = 3
_PROTOCOL = PROTOCOLS["darknet"]


class LabelErrors(NamedTuple):
    """Probable errors by descending certainty, with at most one for each label or object."""

    kind: IntArray  # index in ERROR_KINDS
    certainty: FloatArray
    detection_row: IntArray
    label_row: IntArray  # -1 for a missing label


class ClassSwap(NamedTuple):
    """Two classes whose labels are mostly detected as each other."""

    class_id: int
    other_class_id: int
    swapped_count: int
    detected_count: int  # labels of the two classes that any detection overlaps


def find_label_errors(truth: Truth, detections: Detections) -> LabelErrors:
    """Compare `truth` with `detections` that use the same image ids, class ids and units."""
    if not len(detections):
        return LabelErrors(*np.zeros((4, 0), int))
    truth, detections = convert_to_corners(truth), convert_to_corners(detections)
    log_odds, label_rows_by_kind = _compute_log_odds(truth, detections)
    kinds = log_odds.argmax(axis=0)
    certainties = 1 / (1 + np.exp(-log_odds.max(axis=0)))
    rows = np.flatnonzero(certainties >= _MIN_CERTAINTY)
    rows = rows[np.argsort(-certainties[rows], kind="stable")]
    rows = rows[~_is_in_crowd(truth, detections[rows])]
    label_rows = label_rows_by_kind[kinds[rows], rows]

    is_selected = label_rows < 0
    is_selected[np.unique(label_rows, return_index=True)[1]] = True
    for is_exempt in (truth.difficult, truth.crowd, truth.ignore):
        if is_exempt is not None:
            is_selected &= ~np.append(is_exempt, False)[label_rows]
    selected_detections = detections[rows[is_selected]]
    is_selected[is_selected] = (
        find_earlier_overlaps(selected_detections.boxes, selected_detections.image, SAME_OBJECT_IOU)
        < 0
    )
    rows = rows[is_selected]
    certainties = np.minimum(certainties[rows], _MAX_CERTAINTY)
    return LabelErrors(kinds[rows], certainties, rows, label_rows[is_selected])


def find_class_swaps(truth: Truth, detections: Detections) -> list[ClassSwap]:
    """Find class pairs where the best detection on most labels has the other class."""
    if not (len(truth) and len(detections)):
        return []
    truth, detections = convert_to_corners(truth), convert_to_corners(detections)
    nearest_rows, ious, _ = find_nearest_truths(truth, detections, _PROTOCOL)
    rows = np.flatnonzero(ious.max(axis=1) >= SAME_OBJECT_IOU)
    rows = rows[np.argsort(-detections.score[rows], kind="stable")]
    label_rows, best = np.unique(nearest_rows[rows, ious[rows].argmax(axis=1)], return_index=True)
    class_pairs = np.column_stack([truth.class_id[label_rows], detections.class_id[rows[best]]])
    detected_counts = np.bincount(class_pairs[:, 0]).tolist()
    unique_pairs, pair_counts = np.unique(class_pairs, axis=0, return_counts=True)
    majorities = {
        (labeled, detected): count
        for (labeled, detected), count in zip(
            unique_pairs.tolist(), pair_counts.tolist(), strict=True
        )
        if count >= _MIN_SWAPPED_COUNT and 2 * count > detected_counts[labeled]
    }
    return [
        ClassSwap(
            first,
            second,
            count + majorities[second, first],
            detected_counts[first] + detected_counts[second],
        )
        for (first, second), count in majorities.items()
        if first < second and (second, first) in majorities
    ]


def _compute_log_odds(truth: Truth, detections: Detections) -> tuple[FloatArray, IntArray]:
    """Return the log odds of an error and its label's row, indexed by [kind, detection]."""
    nearest_rows, ious, _ = find_nearest_truths(truth, detections, _PROTOCOL)
    same_class_row, other_class_row = nearest_rows.T
    same_class_iou, other_class_iou = ious.T
    scores = _convert_to_probabilities(detections.score)

    def compute_label_maxima(values: FloatArray) -> FloatArray:
        """Reduce per-detection `values` by label. The last entry is for row -1, no label."""
        maxima = np.zeros(len(truth) + 1)
        np.maximum.at(maxima, same_class_row, values)
        return maxima

    # How well the detections of a label's class confirm it.
    support = compute_label_maxima(scores * np.clip((same_class_iou - 0.3) / 0.3, 0, 1))
    weak_support = compute_label_maxima(scores * same_class_iou**2)
    best_iou = compute_label_maxima(same_class_iou)

    boxes, label_boxes = detections.boxes, np.vstack([truth.boxes, [0, 0, 1, 1]])[same_class_row]
    box_sizes = np.stack([corners[:, 2:] - corners[:, :2] for corners in (boxes, label_boxes)])
    box_sizes = box_sizes.clip(1e-9)
    shape_similarity = (box_sizes.min(axis=0) / box_sizes.max(axis=0)).prod(axis=1)
    areas = box_sizes.prod(axis=2)
    containment = compute_intersections(boxes, label_boxes) / areas.min(axis=0)
    containment *= same_class_row >= 0
    # A model is least reliable on boxes that are smaller than the objects that it detects.
    detected_areas = compute_areas(truth.boxes[support[:-1] > 0.1])
    log_relative_area = (
        np.log(np.minimum(areas[0] / np.median(detected_areas), 1)) if len(detected_areas) else 0
    )
    score_logit = np.log(scores / (1.02 - scores))

    missing_label = (
        -2 + score_logit - 6.5 * ious.max(axis=1) - 1.8 * containment + log_relative_area
    )
    wrong_class = (
        -11
        + 0.95 * np.log(scores)
        + 5.4 * other_class_iou
        - 1.15 * np.log(weak_support[other_class_row] + 1e-3)
    )
    localization_log_odds = (
        -5
        + 0.6 * score_logit
        + 6 * shape_similarity
        + 1.5 * log_relative_area
        - 3.4 * other_class_iou
        - 0.7 * np.log(support[same_class_row] + 5e-3)
        - 5.5 * best_iou[same_class_row]
    )
    is_possible = [
        same_class_iou < 0.5,
        (same_class_iou < 0.5) & (other_class_iou > 0.3),
        (same_class_row >= 0) & (same_class_iou < 0.6),
    ]
    log_odds = np.where(is_possible, [missing_label, wrong_class, localization_log_odds], -100)
    return log_odds, np.stack([np.full_like(same_class_row, -1), other_class_row, same_class_row])


def _convert_to_probabilities(scores: FloatArray) -> FloatArray:
    """Convert logits and percentages. Rounding errors and rare outliers are only clipped."""
    scores = scores.astype(np.float64)
    if np.mean(np.abs(scores - scores.clip(0, 1)) > _SCORE_TOLERANCE) > _MAX_OUTLIER_FRACTION:
        if scores.min() < 0:
            scores = (1 + np.tanh(scores / 2)) / 2
        else:
            scores /= max(scores.max(), 100)
    return scores.clip(1e-6, 1)


def _is_in_crowd(truth: Truth, detections: Detections) -> BoolArray:
    """Return which `detections` lie in a crowd region of their class, which labels them."""
    if truth.crowd is None or not truth.crowd.any():
        return np.zeros(len(detections), bool)
    crowds = truth[truth.crowd]
    crowd_rows = find_nearest_truths(crowds, detections, _PROTOCOL).row[:, 0]
    intersections = compute_intersections(detections.boxes, crowds.boxes[crowd_rows])
    return (crowd_rows >= 0) & (intersections > compute_areas(detections.boxes) / 2)
