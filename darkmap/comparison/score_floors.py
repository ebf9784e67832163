"""Detect that two sets of detections were truncated at different minimum scores."""

import math
from copy import replace
from dataclasses import dataclass

import numpy as np

from darkmap.boxes import BoolArray
from darkmap.comparison.validation import rescore_result
from darkmap.result import Result

# The lowest scores of two sets with one floor also differ slightly, by chance or by rounding.
_MIN_SCORE_DELTA = 0.002
_MIN_RELATIVE_SCORE_DELTA = 0.25
_MAX_P_VALUE = 0.001


@dataclass(frozen=True)
class ScoreFloors:
    """The lowest score of A and of B, and B's mAP minus A's with both truncated at the higher."""

    a: float
    b: float
    gap: float

    @property
    def common(self) -> float:
        return max(self.a, self.b)


def find_unequal_floors(a: Result, b: Result) -> tuple[float, float] | None:
    """Return the lowest scores of `a` and `b`, if one lacks the other's low-scoring detections.

    A higher minimum alone is no truncation: a recalibrated model has as many detections as before.
    """
    if not len(a.detections) or not len(b.detections):
        return None
    min_scores = float(a.detections.score.min()), float(b.detections.score.min())
    lower_min_score, higher_min_score = sorted(min_scores)
    if higher_min_score - lower_min_score <= min(
        _MIN_SCORE_DELTA, _MIN_RELATIVE_SCORE_DELTA * abs(lower_min_score)
    ):
        return None
    complete, truncated = (a, b) if min_scores[0] < min_scores[1] else (b, a)
    complete_count, truncated_count = len(complete.detections), len(truncated.detections)
    above_count = int(np.count_nonzero(_is_at_or_above(complete, higher_min_score)))
    if above_count == truncated_count:
        return min_scores
    # The probability that the lowest scores would all fall in one set, if both had one floor.
    complete_ratio = complete_count / (complete_count + truncated_count)
    is_insignificant = complete_ratio ** (complete_count - above_count) > _MAX_P_VALUE
    has_constant_score = truncated.detections.score.max() == higher_min_score
    is_count_explained = truncated_count < math.sqrt(above_count * complete_count)
    return (
        min_scores
        if is_count_explained and not is_insignificant and not has_constant_score
        else None
    )


def truncate_result(result: Result, min_score: float) -> Result:
    """Score `result` again without its detections below `min_score`."""
    is_retained = _is_at_or_above(result, min_score)
    if is_retained.all():
        return result
    truncated = rescore_result(result, result.truth, result.detections[is_retained])
    return replace(truncated, image_groups=result.image_groups)


def _is_at_or_above(result: Result, min_score: float) -> BoolArray:
    # A file may hold the same score with fewer digits.
    return result.detections.score >= min_score - 5e-6 * max(1, abs(min_score))
