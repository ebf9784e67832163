"""The conclusions of a comparison as sentences, for every output format."""

import math
from typing import TYPE_CHECKING

from darkmap.analysis.bootstrap import Difference
from darkmap.analysis.dependence import MIN_UNITS
from darkmap.errors import escape_control_characters, format_count, format_examples
from darkmap.models.pipeline import find_pipeline_differences
from darkmap.result import Result

if TYPE_CHECKING:
    from darkmap.comparison.result import Comparison

_MAX_DECIMALS = 4
_MAX_COLLAPSED_CLASSES = 20


def format_verdict(comparison: Comparison) -> str:
    """Return one sentence on the difference in mAP."""
    difference, label, units = comparison.difference, comparison.label, comparison.sampling_units
    delta, low, high = difference.map, difference.low, difference.high
    if low is None or high is None:
        return (
            f"No verdict: {label} minus A is {100 * delta:+z.1f} points of mAP, but a confidence "
            f"interval requires at least {MIN_UNITS} {units.kind} with objects."
        )
    if delta == low == high == 0:
        return f"{label} has the same mAP as A."
    interval_name = format_interval_name(comparison)
    if difference.verdict != "unclear":
        size, *limits = (
            _format_points(value, difference)
            for value in (abs(delta), *sorted(map(abs, (low, high))))
        )
        return (
            f"{label} is {difference.verdict} by {size} points of mAP "
            f"({interval_name} {limits[0]} to {limits[1]})."
        )
    # The interval is asymmetric, and a significant difference must exceed the part that faces 0.
    detectable = max(delta - low if delta > 0 else high - delta, (high - low) / 2)
    size, *limits = (_format_points(value, difference, "+") for value in (delta, low, high))
    return (
        f"The difference in mAP is not statistically significant: {label} minus A is {size} points "
        f"({interval_name} {limits[0]} to {limits[1]}). "
        f"These {format_count(units.count, units.noun)} can detect a difference of about "
        f"{_format_points(detectable, difference)} points."
    )


def list_notes(comparison: Comparison) -> list[str]:
    """Return the sentences that must be read with the verdict."""
    notes = [
        _describe_collapsed_classes(comparison),
        *_describe_threshold_changes(comparison),
        _describe_score_floors(comparison),
        _describe_pipelines(comparison),
    ]
    if comparison.sampling_units.kind != "images":
        notes.append(comparison.sampling_units.describe())
    return [note for note in notes if note]


def format_interval_name(comparison: Comparison) -> str:
    return f"{100 * comparison.confidence:.4g} % CI"


def format_threshold_name(result: Result) -> str:
    if result.protocol.class_thresholds:
        return "the per-class thresholds"
    return f"threshold {result.protocol.thresh:g}"


def get_source_name(result: Result) -> str:
    name = next(filter(None, map(result.run.get, ("weights", "function", "detections"))), "arrays")
    return escape_control_characters(str(name))


def _describe_collapsed_classes(comparison: Comparison) -> str | None:
    if not (classes := comparison.collapsed_classes):
        return None
    descriptions = (
        f"{escape_control_characters(row.name)} "
        f"({row.metric} {100 * row.a:.1f} to {100 * row.b:.1f} %)"
        for row in classes
    )
    return (
        f"{format_count(len(classes), 'class')} collapsed in {comparison.label}: "
        f"{format_examples(descriptions, _MAX_COLLAPSED_CLASSES)}."
    )


def _describe_threshold_changes(comparison: Comparison) -> list[str]:
    threshold, label = format_threshold_name(comparison.a), comparison.label
    sentences = [
        f"At {threshold}, {change.metric} is significantly "
        f"{'higher' if change.verdict == 'better' else 'lower'} in {label}: "
        f"{change.b:.3f}, against {change.a:.3f} in A."
        for change in comparison.threshold_changes
        if change.verdict != "unclear"
    ]
    if comparison.a.tp and not comparison.b.tp + comparison.b.fp:
        sentences.append(f"{label} has no detection above {threshold}.")
    return sentences


def _describe_score_floors(comparison: Comparison) -> str | None:
    if not (score_floors := comparison.deciding_floors) or not (
        untruncated := comparison.untruncated
    ):
        return None
    label = comparison.label
    return (
        f"The score floors differ ({score_floors.a:.3g} in A, {score_floors.b:.3g} in "
        f"{label}), so both are "
        f"compared on their detections from {score_floors.common:.3g} up. With all "
        f"detections, {label} "
        f"minus A is {100 * (untruncated.b.map - untruncated.a.map):+z.1f} points."
    )


def _describe_pipelines(comparison: Comparison) -> str | None:
    if not (differences := find_pipeline_differences(comparison.a.run, comparison.b.run)):
        return None
    return (
        f"The pipelines of A and {comparison.label} differ ({'; '.join(differences)}), "
        "which affects mAP independently of the weights."
    )


def _format_points(value: float, difference: Difference, sign: str = "") -> str:
    """Format `value` in points, with enough decimals that it and `difference` are not 0."""
    half_width = ((difference.high or 0) - (difference.low or 0)) / 2
    magnitude = 100 * max(abs(difference.map), half_width)
    if 0 < abs(100 * value) < 0.05:
        magnitude = min(magnitude, abs(1000 * value))
    decimals = min(max(1, 1 - math.floor(math.log10(2 * magnitude))), _MAX_DECIMALS)
    return f"{100 * value:{sign}z.{decimals}f}"
