"""The bootstrap: the standard error of an mAP, and the confidence interval of a difference.

Bootstrap samples are seeded, so two results with the same sampling units are resampled alike, and
their samples can be paired.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from darkmap.analysis.dependence import MIN_UNITS, SamplingUnits, find_sampling_units
from darkmap.boxes import FloatArray, IntArray, get_unique_ids
from darkmap.scoring import Protocol, Scores
from darkmap.scoring.average_precision import RankedLists
from darkmap.scoring.resampling import compute_bootstrap_ap

SAMPLE_COUNT = 1000
ERROR_RATE = 0.05

_MIN_SAMPLES_IN_TAIL = 2

# A standard deviation needs far fewer samples than a percentile, so large datasets use fewer.
_MIN_STANDARD_ERROR_SAMPLES = 64
_STANDARD_ERROR_BUDGET = 50_000_000  # samples times detections, images and curves

type Verdict = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Difference:
    """B's metric minus A's, with its confidence interval, which is None with too few units."""

    map: float
    low: float | None = None
    high: float | None = None
    verdict: Verdict = "unclear"  # for B; "unclear" unless statistically significant


@dataclass(frozen=True)
class StandardErrors:
    """Standard deviations over the bootstrap samples. None where too few units have objects."""

    map: float | None
    ap: tuple[float | None, ...]  # for each of `classes`
    units: SamplingUnits


class BootstrapSamples(NamedTuple):
    """The metrics of each sample, and how many units contain the objects behind them.

    A metric is NaN in a sample without any of its objects, and in every sample if too few units
    contain them.
    """

    map: FloatArray  # [sample]
    ap: FloatArray  # [row of `classes`, sample]
    unit_count: int
    class_unit_counts: IntArray


class BootstrapInput(NamedTuple):
    """The part of a result that determines its mAP on any sample of the images."""

    lists: RankedLists
    protocol: Protocol
    class_ids: IntArray
    # A class that a sample lacks is left out of its mean. A class that the whole dataset lacks
    # keeps its AP of 0 in the mean, if the protocol counts it, which this factor applies.
    map_scale: float

    @classmethod
    def from_scores(cls, scores: Scores) -> Self:
        labeled_class_count = sum(bool(row.truths) for row in scores.classes)
        return cls(
            scores.get_ranked_lists(),
            scores.protocol,
            np.array([row.id for row in scores.classes]),
            labeled_class_count / max(len(scores.classes_in_mean), 1),
        )

    def resample(self, units: SamplingUnits, sample_count: int = SAMPLE_COUNT) -> BootstrapSamples:
        """Score `sample_count` samples of `units`, drawn with replacement."""
        lists, class_ids = self.lists, self.class_ids
        batches = compute_bootstrap_ap(lists, self.protocol, units.image_unit, sample_count)
        ap = np.hstack([batch[class_ids] for batch in batches])
        mean_ap = compute_group_means(ap, np.zeros(len(ap), int), 1) * self.map_scale
        object_unit = units.image_unit[lists.truth_image]
        unit_count = len(get_unique_ids(object_unit))
        class_unit_counts = count_distinct(object_unit, lists.truth_list, class_ids[-1] + 1)
        return BootstrapSamples(
            correct_samples(mean_ap, units, np.array([unit_count]))[0],
            correct_samples(ap, units, class_unit_counts[class_ids]),
            unit_count,
            class_unit_counts[class_ids],
        )


def correct_samples(samples: FloatArray, units: SamplingUnits, unit_counts: IntArray) -> FloatArray:
    """Apply `units.error_scale` to `samples`, by [metric, sample], in place, and return them.

    A metric whose objects lie in too few units, according to `unit_counts`, becomes NaN.
    """
    is_estimable = unit_counts >= (MIN_UNITS if units.kind == "blocks" else 2)
    samples[~is_estimable] = np.nan
    if units.error_scale != 1:
        means = np.nanmean(samples[is_estimable], axis=1, keepdims=True)
        samples[is_estimable] = means + units.error_scale * (samples[is_estimable] - means)
    return samples


def compute_group_means(ap: FloatArray, row_group: IntArray, group_count: int) -> FloatArray:
    """Average `ap`, by [row, sample], into [group, sample], skipping NaN. `row_group` is sorted."""
    means, is_finite = np.full((group_count, ap.shape[1]), np.nan), np.isfinite(ap)
    starts = np.flatnonzero(np.diff(row_group, prepend=-1))
    sums = np.add.reduceat(np.where(is_finite, ap, 0), starts)
    with np.errstate(invalid="ignore"):
        means[row_group[starts]] = sums / np.add.reduceat(is_finite, starts, dtype=int)
    return means


def count_distinct(values: IntArray, keys: IntArray, key_count: int) -> IntArray:
    """Count the distinct `values` of each key from 0 to `key_count` - 1."""
    pairs = np.sort(keys.astype(np.int64) << 32 | values)
    return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] >> 32, minlength=key_count)


def estimate_difference(
    delta: float,
    samples_a: FloatArray,
    samples_b: FloatArray,
    unit_count: int,
    *,
    error_rate: float = ERROR_RATE,
    test_count: int = 1,
) -> Difference:
    """Return the percentile interval of `delta`, B minus A, from paired bootstrap samples.

    The interval has a confidence of 1 - `error_rate`, and is widened by Student's t for
    `unit_count` units. The verdict also has Bonferroni's correction for `test_count` tests.
    """
    deltas = samples_b - samples_a
    deltas = deltas[np.isfinite(deltas)]
    if len(deltas) and not deltas.any():
        return Difference(delta, 0.0, 0.0)
    if len(deltas) < 2 or unit_count < MIN_UNITS:
        return Difference(delta)
    low, high = _compute_interval(delta, deltas, error_rate, unit_count)
    corrected = _compute_interval(delta, deltas, error_rate / test_count, unit_count)
    return Difference(delta, low, high, _get_verdict(delta, low, high, *corrected))


def estimate_ratio_difference(
    numerators: IntArray, denominators: IntArray, units: SamplingUnits, error_rate: float
) -> Difference | None:
    """Return B minus A for a ratio of counts, such as precision, or None if it is undefined.

    The counts are by [A or B, image]. The variance over `units` has a closed form (the delta
    method), so no samples are drawn.
    """
    numerator_sums, denominator_sums = (
        np.array([np.bincount(units.image_unit, row) for row in counts])
        for counts in (numerators, denominators)
    )
    totals = denominator_sums.sum(axis=1, keepdims=True)
    if not totals.all():
        return None
    ratios = numerator_sums.sum(axis=1, keepdims=True) / totals
    delta = float(ratios[1, 0] - ratios[0, 0])
    unit_count = int(np.count_nonzero(denominator_sums, axis=1).min())
    if unit_count < MIN_UNITS:
        return Difference(delta)
    influence_a, influence_b = (numerator_sums - ratios * denominator_sums) / totals
    standard_error = units.error_scale * float(np.linalg.norm(influence_b - influence_a))
    margin = _compute_critical_value(error_rate, unit_count) * standard_error
    low, high = delta - margin, delta + margin
    return Difference(delta, low, high, _get_verdict(delta, low, high))


def compute_t_quantile(tail_probability: float, degrees_of_freedom: ArrayLike) -> FloatArray:
    """Return the value that Student's t exceeds with `tail_probability`.

    This closed form is accurate to about 1 % from 5 `degrees_of_freedom`.
    """
    from statistics import NormalDist

    z, degrees = NormalDist().inv_cdf(1 - tail_probability), np.asarray(degrees_of_freedom, float)
    return np.asarray(np.sqrt(degrees * np.expm1(z**2 * (degrees - 1.5) / (degrees - 1) ** 2)))


def estimate_standard_errors(scores: Scores) -> StandardErrors:
    """Estimate the standard error of the mAP and of each AP in `scores`."""
    units = find_sampling_units(scores)
    samples = BootstrapInput.from_scores(scores).resample(units, choose_sample_count(scores))
    (map_error,) = compute_standard_deviations(samples.map[None])
    return StandardErrors(map_error, tuple(compute_standard_deviations(samples.ap)), units)


def choose_sample_count(scores: Scores) -> int:
    """Return how many bootstrap samples a standard error of `scores` uses."""
    curve_count = len(scores.classes) * len(scores.matches.outcomes[0])
    count = _STANDARD_ERROR_BUDGET // (len(scores.detections) + scores.images + 10 * curve_count)
    count -= count % _MIN_STANDARD_ERROR_SAMPLES
    return min(max(count, _MIN_STANDARD_ERROR_SAMPLES), SAMPLE_COUNT)


def compute_standard_deviations(samples: FloatArray) -> list[float | None]:
    """Return the standard deviation of each row of `samples`, skipping NaN."""
    deviations = np.full(len(samples), None)
    is_estimable = np.isfinite(samples).sum(axis=1) > 1
    deviations[is_estimable] = np.nanstd(samples[is_estimable], axis=1, ddof=1)
    return list(deviations)


def _compute_interval(
    delta: float, deltas: FloatArray, error_rate: float, unit_count: int
) -> tuple[float, float]:
    critical_value = _compute_critical_value(error_rate, unit_count)
    tail_probability = math.erfc(critical_value / math.sqrt(2)) / 2
    if error_rate < ERROR_RATE and tail_probability * len(deltas) < _MIN_SAMPLES_IN_TAIL:
        # A corrected percentile can lie beyond the most extreme sample: assume a normal tail.
        margin = critical_value * float(deltas.std())
        return delta - margin, delta + margin
    low, high = np.quantile(deltas, [tail_probability, 1 - tail_probability]).tolist()
    return low, high


def _compute_critical_value(error_rate: float, unit_count: int) -> float:
    """Return the half-width of a two-sided interval, in bootstrap standard deviations."""
    bias_correction = math.sqrt(unit_count / (unit_count - 1))
    return float(compute_t_quantile(error_rate / 2, unit_count - 1)) * bias_correction


def _get_verdict(*values: float) -> Verdict:
    """Return the verdict for a difference and its interval's limits: all must have one sign."""
    if min(values) > 0:
        return "better"
    return "worse" if max(values) < 0 else "unclear"
