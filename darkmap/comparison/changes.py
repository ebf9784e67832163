"""The changes from A to B in each class, in each group, and at the score threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from darkmap.analysis.bootstrap import (
    Difference,
    Verdict,
    estimate_difference,
    estimate_ratio_difference,
)
from darkmap.analysis.class_ranking import MIN_OBJECTS
from darkmap.analysis.dependence import MIN_UNITS, SamplingUnits
from darkmap.boxes import FloatArray, IntArray
from darkmap.result import Result
from darkmap.scoring import ClassResult
from darkmap.scoring.matching import Outcome

# A collapsed metric loses at least this much, and retains at most one of these ratios of A's value.
_MIN_COLLAPSE_LOSS = 0.1
_MAX_RETAINED_RATIO = 0.25
_MAX_RETAINED_RATIO_IF_SIGNIFICANT = 0.5


@dataclass(frozen=True)
class Change:
    """One class or group: its AP in A and in B, and the objects that only one of them detects."""

    name: str
    truths: int
    a: float | None
    b: float | None
    difference: Difference | None  # None without objects
    only_a: int
    only_b: int

    @property
    def verdict(self) -> Verdict:
        return self.difference.verdict if self.difference else "unclear"

    def to_dict(self) -> dict[str, Any]:
        interval = self.difference and serialize_difference(self.difference)
        return {**vars(self), "difference": interval, "verdict": self.verdict}


class Subsets(NamedTuple):
    """The classes or the groups of a comparison. Each pair holds A's data, then B's."""

    names: Sequence[str]
    object_counts: Sequence[int]
    unit_counts: IntArray
    values: tuple[Sequence[float | None], Sequence[float | None]]
    samples: tuple[FloatArray, FloatArray]  # [subset, bootstrap sample]
    exclusive_objects: tuple[IntArray, IntArray]  # the subset of each object that only one detects


@dataclass(frozen=True)
class ThresholdChange:
    """Precision or recall at the score threshold. `difference` is None if either is undefined."""

    metric: Literal["precision", "recall"]
    a: float | None
    b: float | None
    difference: Difference | None

    @property
    def verdict(self) -> Verdict:
        return self.difference.verdict if self.difference else "unclear"


@dataclass(frozen=True)
class CollapsedClass:
    """A class that lost most of its AP, or of its recall at the score threshold."""

    name: str
    metric: Literal["AP", "recall"]
    a: float
    b: float


def serialize_difference(difference: Difference) -> dict[str, float | None]:
    return {"map": difference.map, "low": difference.low, "high": difference.high}


def compute_changes(subsets: Subsets, error_rate: float) -> tuple[Change, ...]:
    """Return a change for each of `subsets`, with verdicts that are corrected for their number."""
    test_count = max(int(np.count_nonzero(subsets.unit_counts >= MIN_UNITS)), 1)
    only_a, only_b = (
        np.bincount(indices, minlength=len(subsets.names)).tolist()
        for indices in subsets.exclusive_objects
    )

    def estimate_subset_difference(index: int, delta: float) -> Difference:
        # Equal values on a few units would otherwise get an interval of zero width.
        if (unit_count := int(subsets.unit_counts[index])) < MIN_UNITS:
            return Difference(delta)
        samples_a, samples_b = (samples[index] for samples in subsets.samples)
        return estimate_difference(
            delta, samples_a, samples_b, unit_count, error_rate=error_rate, test_count=test_count
        )

    differences = [
        estimate_subset_difference(index, (b or 0) - (a or 0))
        if subsets.object_counts[index]
        else None
        for index, (a, b) in enumerate(zip(*subsets.values, strict=True))
    ]
    columns = subsets.names, subsets.object_counts, *subsets.values, differences, only_a, only_b
    return tuple(map(Change, *columns, strict=True))


def sort_by_significance(changes: Sequence[Change]) -> list[Change]:
    """Return the `changes` with objects: significant first, untested last, each largest first."""

    def get_sort_key(change: Change) -> tuple[bool, bool, float]:
        difference = change.difference or Difference(0)
        return difference.verdict == "unclear", difference.low is None, -abs(difference.map)

    return sorted((change for change in changes if change.difference), key=get_sort_key)


def compute_threshold_changes(
    a: Result, b: Result, units: SamplingUnits, error_rate: float
) -> tuple[ThresholdChange, ThresholdChange]:
    """Return the changes in precision and in recall, which share `error_rate`."""
    image_count = len(units.image_unit)
    tp, detection_counts, object_counts = np.stack(
        [_count_by_image(result, image_count) for result in (a, b)], axis=1
    )
    precision = estimate_ratio_difference(tp, detection_counts, units, error_rate / 2)
    recall = estimate_ratio_difference(tp, object_counts, units, error_rate / 2)
    return (
        ThresholdChange("precision", a.precision, b.precision, precision),
        ThresholdChange("recall", a.recall, b.recall, recall),
    )


def find_collapsed_classes(
    a: Result, b: Result, changes: Sequence[Change]
) -> tuple[CollapsedClass, ...]:
    """Return the classes that collapsed from `a` to `b`, those with the most objects first."""
    rows = sorted(zip(a.classes, b.classes, changes, strict=False), key=lambda row: -row[0].truths)
    return tuple(filter(None, (_detect_collapse(*row) for row in rows)))


def _detect_collapse(a: ClassResult, b: ClassResult, change: Change) -> CollapsedClass | None:
    is_significant = change.verdict == "worse"
    if not (is_significant or a.truths >= MIN_OBJECTS or b.detections == 0):
        return None
    max_ratio = _MAX_RETAINED_RATIO_IF_SIGNIFICANT if is_significant else _MAX_RETAINED_RATIO
    ap_a, ap_b = a.ap or 0.0, b.ap or 0.0
    if ap_a - ap_b >= _MIN_COLLAPSE_LOSS and ap_b <= max_ratio * ap_a:
        return CollapsedClass(a.name, "AP", ap_a, ap_b)
    if a.tp >= MIN_OBJECTS and b.tp <= _MAX_RETAINED_RATIO * a.tp:
        return CollapsedClass(a.name, "recall", a.tp / a.truths, b.tp / b.truths)
    return None


def _count_by_image(result: Result, image_count: int) -> IntArray:
    """Return each image's TPs and detections above the threshold, and its objects."""
    detections, outcome = result.detections, result.outcome
    selections = (
        detections.image[result.is_above_threshold & (outcome == Outcome.TP)],
        detections.image[result.is_above_threshold & (outcome != Outcome.IGNORED)],
        result.truth.image[result.matches.is_counted[:, 0]],
    )
    return np.array([np.bincount(images, minlength=image_count) for images in selections])
