"""The score threshold for an objective, and lower bounds of its precision and recall."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from darkmap.analysis.bootstrap import compute_t_quantile
from darkmap.analysis.dependence import MIN_UNITS, SamplingUnits
from darkmap.boxes import FloatArray, IntArray
from darkmap.scoring import Scores
from darkmap.scoring.matching import Outcome

CONFIDENCE = 0.9

# A threshold is selected from many because its sample is favourable. Each bound needs this stricter
# error rate for the selected one to hold with CONFIDENCE, even where precision is flat.
_ERROR_RATE = 0.01
# The number of thresholds with independent errors grows with the logarithm of the number of TPs,
# so the error rate falls accordingly above this many.
_REFERENCE_TP_COUNT = 700
_MIN_TP_COUNT = 100  # for a bound that is close to its measured value


@dataclass(frozen=True)
class Objective:
    """Maximize F1, or keep `metric` at `minimum` or more and maximize the other metric."""

    metric: Literal["f1", "precision", "recall"] = "f1"
    minimum: float | None = None

    def __str__(self) -> str:
        if self.minimum is None:
            return "the best F1"
        return f"{self.metric} of {self.minimum:g} or more"

    def relax(self, tables: Iterable[ThresholdTable]) -> Self:
        """Return this objective if any of `tables` meets it, or else the closest that is met."""
        if self.minimum is None:
            return self
        best_bound = max(table.get_lower_bounds(self).max() for table in tables)
        if best_bound >= self.minimum:
            return self
        minimum = math.floor(1000 * best_bound) / 1000
        return type(self)(self.metric, minimum) if minimum else type(self)()

    def is_met_by(self, min_precision: float, min_recall: float) -> bool:
        return (min_recall if self.metric == "recall" else min_precision) >= (self.minimum or 0)


@dataclass(frozen=True)
class Threshold:
    """A score threshold, its metrics on the validation set, and their lower bounds on new images.

    A lower bound is 0 where too few independent units remain to estimate one.
    """

    meets_aim: bool
    thresh: float
    precision: float
    recall: float
    f1: float
    min_precision: float
    min_recall: float


class RatioSums(NamedTuple):
    """Sums over the sampling units, by threshold, that give the variance of a ratio of counts."""

    numerator: FloatArray
    denominator: FloatArray
    numerator_squared: FloatArray
    product: FloatArray
    denominator_squared: FloatArray
    unit_count: FloatArray  # of the units whose denominator is not 0

    @classmethod
    def from_counts(cls, numerators: IntArray, denominators: IntArray) -> Self:
        """Sum the counts of each unit at a single threshold."""
        terms = (
            numerators,
            denominators,
            numerators**2,
            numerators * denominators,
            denominators**2,
            denominators > 0,
        )
        return cls(*(term.sum(dtype=float, keepdims=True) for term in terms))

    @property
    def ratio(self) -> FloatArray:
        return self.numerator / np.maximum(self.denominator, 1)

    def estimate_design_effect(self) -> FloatArray:
        """Return the ratio's variance over the units, relative to that of independent boxes."""
        ratio = self.ratio
        residual_squares = (
            self.numerator_squared - 2 * ratio * self.product + ratio**2 * self.denominator_squared
        )
        binomial_variance = np.maximum(self.denominator * ratio * (1 - ratio), 1e-3)
        bias_correction = self.unit_count / np.maximum(self.unit_count - 1, 1)
        return np.asarray(residual_squares * bias_correction / binomial_variance)


class BoundEstimator(NamedTuple):
    """Computes Wilson's lower bound on the effective sample size (Korn and Graubard's method).

    Errors cluster in difficult images and clips, so boxes count for less than independent trials.
    """

    error_rate: float
    error_scale: float
    min_design_effect: float

    def compute_lower_bounds(self, sums: RatioSums) -> FloatArray:
        design_effect = self.error_scale**2 * sums.estimate_design_effect()
        effective_count = np.maximum(sums.denominator, 1) / design_effect.clip(
            self.min_design_effect
        )
        t = compute_t_quantile(self.error_rate, sums.unit_count.clip(MIN_UNITS) - 1)
        ratio, shift = sums.ratio, t**2 / (2 * effective_count)
        margin = np.sqrt(2 * shift * ratio * (1 - ratio) + shift**2)
        bounds = (ratio + shift - margin) / (1 + 2 * shift)
        return np.where(sums.unit_count >= MIN_UNITS, np.maximum(bounds, 0), 0)


class ThresholdTable:
    """Precision, recall and their lower bounds at each threshold, for one class or for all.

    The bounds of `table_count` tables hold simultaneously, by Bonferroni's correction.
    """

    def __init__(
        self,
        scores: Scores,
        units: SamplingUnits,
        class_id: int | None = None,
        table_count: int = 1,
    ) -> None:
        self.units, self.curve = units, scores.threshold_curve(class_id)
        self.precision = np.nan_to_num(self.curve.precision)
        precision_sums, recall_sums = sum_by_threshold(scores, units, class_id, self.curve.thresh)
        self.unit_count = int(recall_sums.unit_count[0])
        self.precision_estimator = self._create_estimator(precision_sums, table_count)
        self.recall_estimator = self._create_estimator(recall_sums, table_count)
        self.min_precision = self.precision_estimator.compute_lower_bounds(precision_sums)
        self.min_recall = self.recall_estimator.compute_lower_bounds(recall_sums)

    @property
    def has_bounds(self) -> bool:
        return self.unit_count >= MIN_UNITS

    def get_lower_bounds(self, objective: Objective) -> FloatArray:
        return self.min_recall if objective.metric == "recall" else self.min_precision

    def can_meet(self, objective: Objective) -> bool:
        return bool(self.get_lower_bounds(objective).max() >= (objective.minimum or 0))

    def select_index(self, objective: Objective) -> int | None:
        """Return the index of the best threshold for `objective`, or None if there is no TP.

        An objective that cannot be met is relaxed. Without bounds, the measured metrics decide.
        """
        curve = self.curve
        if not curve.tp[0]:
            return None
        if self.has_bounds:
            objective = objective.relax([self])
            constrained = self.get_lower_bounds(objective)
        else:
            constrained = curve.recall if objective.metric == "recall" else self.precision
        is_allowed = constrained >= min(objective.minimum or 0, constrained.max())
        maximized = {"f1": curve.f1, "precision": curve.recall, "recall": self.precision}
        # Among equal thresholds, the highest is last.
        return int(np.lexsort((curve.f1, maximized[objective.metric], is_allowed))[-1])

    def get_threshold(self, index: int, objective: Objective) -> Threshold:
        """Return the threshold at `index`, and whether it meets `objective`."""
        curve = self.curve
        columns = (curve.thresh, self.precision, curve.recall, curve.f1)
        bounds = float(self.min_precision[index]), float(self.min_recall[index])
        thresh, precision, recall, f1 = (float(column[index]) for column in columns)
        return Threshold(objective.is_met_by(*bounds), thresh, precision, recall, f1, *bounds)

    def _create_estimator(self, sums: RatioSums, table_count: int) -> BoundEstimator:
        # A threshold without any error shows no clustering, however dependent the images are.
        # It then takes the design effect at the best F1, where both kinds of error occur.
        min_design_effect = self.units.run_length
        if self.units.kind != "images":
            at_best_f1 = sums.estimate_design_effect()[self.curve.f1.argmax()]
            min_design_effect = max(min_design_effect, float(at_best_f1))
        tp_count = max(int(self.curve.tp[0]), _REFERENCE_TP_COUNT)
        selection_factor = math.log(tp_count / _MIN_TP_COUNT, _REFERENCE_TP_COUNT / _MIN_TP_COUNT)
        error_rate = _ERROR_RATE / (selection_factor * table_count)
        return BoundEstimator(error_rate, self.units.error_scale, min_design_effect)


def sum_by_threshold(
    scores: Scores, units: SamplingUnits, class_id: int | None, thresholds: FloatArray
) -> tuple[RatioSums, RatioSums]:
    """Return the sums of precision and of recall, at each of the ascending `thresholds`.

    Each detection adds an increment to the sums at all thresholds below its score.
    """
    ranking, detections = scores.ranking, scores.detections
    ranks, objects = slice(None), ranking.truth_order
    if class_id is not None:
        ranks = ranking.get_class_slice(class_id)
        objects = objects[ranking.truth_starts[class_id] : ranking.truth_starts[class_id + 1]]
    outcome = scores.matches.outcome[ranks]
    is_scored = outcome != Outcome.IGNORED
    rows, bin_count = ranking.order[ranks][is_scored], len(thresholds) + 1
    score, unit = detections.score[rows], units.image_unit[detections.image[rows]]
    score_bin = np.searchsorted(thresholds.astype(score.dtype), score)
    order = np.argsort(unit.astype(np.int64) * bin_count - score_bin)
    unit, score_bin, is_tp = unit[order], score_bin[order], outcome[is_scored][order] == Outcome.TP

    def accumulate(increments: IntArray | FloatArray) -> FloatArray:
        return np.bincount(score_bin, increments, bin_count)[:0:-1].cumsum()[::-1]

    unit_start, tp_before = np.searchsorted(unit, unit), is_tp.cumsum() - is_tp
    preceding_count, preceding_tp = (
        np.arange(len(unit)) - unit_start,
        tp_before - tp_before[unit_start],
    )
    tp, tp_squared = accumulate(is_tp), accumulate(is_tp * (2 * preceding_tp + 1))
    precision_sums = RatioSums(
        numerator=tp,
        denominator=accumulate(np.ones(len(unit))),
        numerator_squared=tp_squared,
        product=accumulate(preceding_tp + is_tp * (preceding_count + 1)),
        denominator_squared=accumulate(2 * preceding_count + 1),
        unit_count=accumulate(preceding_count == 0),
    )
    objects = objects[scores.matches.is_counted[objects, 0]]
    labeled_units, object_counts = np.unique(
        units.image_unit[scores.truth.image[objects]], return_counts=True
    )
    unit_object_count = np.append(object_counts, 0)[np.searchsorted(labeled_units, unit)]
    recall_sums = RatioSums(
        numerator=tp,
        denominator=np.full(len(tp), float(object_counts.sum())),
        numerator_squared=tp_squared,
        product=accumulate(is_tp * unit_object_count),
        denominator_squared=np.full(len(tp), float(object_counts @ object_counts)),
        unit_count=np.full(len(tp), float(len(object_counts))),
    )
    return precision_sums, recall_sums
