"""Overlap as evidence: under the correct interpretation, detections lie on their objects."""

from typing import NamedTuple

import numpy as np

from darkmap.boxes import Detections, FloatArray, IndexArray, IntArray, Truth
from darkmap.scoring import PROTOCOLS
from darkmap.scoring.matching import find_nearest_truths

EVIDENCE_PROTOCOL = PROTOCOLS["darknet"]
SIGNIFICANT_Z = 3  # standard deviations

_MAX_SAMPLE_SIZE = 20_000
_MAX_RANKED_ROWS = 500_000
_FULL_CREDIT_IOU = 0.75
_MIN_IOU_DELTA = 0.01
_MIN_GAIN_RATIO = 4  # objects won for each object lost
_MIN_CLASS_GAIN = 0.5  # objects


class Fit(NamedTuple):
    """How well a sample of detections fits the ground truth under one interpretation."""

    iou: FloatArray  # by object: the highest IoU of a detection of its class
    class_id: IndexArray  # by object
    max_credit: int  # the number of objects that the sample could detect

    @property
    def credit(self) -> FloatArray:
        """From 0 to 1 by object. Chance overlaps are loose, so they earn little."""
        min_iou = EVIDENCE_PROTOCOL.iou_thresh
        return ((self.iou - min_iou) / (_FULL_CREDIT_IOU - min_iou)).clip(0, 1)

    @property
    def total_credit(self) -> float:
        return float(self.credit.sum())


def select_confident_rows(detections: Detections, row_count: int) -> IntArray:
    """Return about `row_count` highest-scoring rows. A very long list is subsampled first."""
    step = len(detections) // _MAX_RANKED_ROWS + 1
    score = detections.score[::step]
    count = min(len(score), max(row_count // step, 1), _MAX_SAMPLE_SIZE)
    return step * np.argpartition(score, -count)[-count:] if count else np.empty(0, int)


def measure_fit(truth: Truth, sample: Detections, max_credit: int) -> Fit:
    nearest = find_nearest_truths(truth, sample, EVIDENCE_PROTOCOL)
    iou = np.zeros(len(truth) + 1)  # the last entry receives row -1
    np.maximum.at(iou, nearest.row[:, 0], nearest.iou[:, 0])
    return Fit(iou[:-1], truth.class_id, max_credit)


def has_higher_fit(fit: Fit, alternative: Fit, margin: float) -> bool:
    """Return whether the gain over `alternative` is significant, or 3 × the loss + `margin`."""
    gain, loss = _compute_gain_and_loss(fit, alternative)
    min_gain = 3 * loss + _adjust_margin(fit, margin)
    return gain > 0 and (gain >= min_gain or _is_significant(gain, loss))


def has_much_higher_fit(fit: Fit, alternative: Fit, margin: float) -> bool:
    """Return whether the gain is 4 × the loss, and is significant or covers half the objects."""
    gain, loss = _compute_gain_and_loss(fit, alternative)
    is_large = _is_significant(gain, loss) or 2 * gain >= fit.max_credit
    return is_large and gain >= _MIN_GAIN_RATIO * loss and has_higher_fit(fit, alternative, margin)


def has_large_gain(fit: Fit, alternative: Fit, margin: float) -> bool:
    """Return whether the gain of `fit` over `alternative` is at least 4 × the loss + `margin`."""
    gain, loss = _compute_gain_and_loss(fit, alternative)
    return gain >= _MIN_GAIN_RATIO * loss + _adjust_margin(fit, margin)


def count_supporting_classes(fit: Fit, alternative: Fit) -> int:
    """Count the classes in which the gain of `fit` over `alternative` is 4 × the loss."""
    delta = fit.credit - alternative.credit
    gain, loss = (np.bincount(fit.class_id, (sign * delta).clip(0)) for sign in (1, -1))
    return int(np.count_nonzero(gain >= _MIN_GAIN_RATIO * loss + _MIN_CLASS_GAIN))


def is_tighter(fit: Fit, alternative: Fit) -> bool:
    """Return whether, by a sign test, `fit` has a higher IoU than `alternative` on most objects."""
    is_detected = np.maximum(fit.iou, alternative.iou) > EVIDENCE_PROTOCOL.iou_thresh
    delta = (fit.iou - alternative.iou)[is_detected]
    gain, loss = (np.count_nonzero(sign * delta > _MIN_IOU_DELTA) for sign in (1, -1))
    return bool(gain >= 2 * loss) and _is_significant(float(gain), float(loss))


def has_evidence(fit: Fit) -> bool:
    """Return whether `fit` detects more objects than chance could."""
    total_credit = fit.total_credit
    is_significant = _is_significant(total_credit, 0) and 10 * total_credit >= fit.max_credit
    return is_significant or 2 * total_credit >= fit.max_credit


def _compute_gain_and_loss(fit: Fit, alternative: Fit) -> tuple[float, float]:
    """Return the credit that only `fit` has, and the credit that only `alternative` has."""
    delta = fit.credit - alternative.credit
    return float(delta[delta > 0].sum()), float(-delta[delta < 0].sum())


def _adjust_margin(fit: Fit, margin: float) -> float:
    # By chance, a useless detector hits a few objects among many, but never a quarter of them.
    return margin if 4 * fit.total_credit >= fit.max_credit else SIGNIFICANT_Z


def _is_significant(gain: float, loss: float) -> bool:
    return gain > 0 and gain - loss >= SIGNIFICANT_Z * (gain + loss) ** 0.5
