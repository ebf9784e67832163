"""Limits on metrics, as `--fail-under` and `--max-drop` state them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from darkmap.errors import DarkmapError, format_suggestion
from darkmap.scoring import Scores

METRIC_TITLES = {
    "map": "mAP",
    "map_50_95": "mAP over IoU 0.5 to 0.95",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "class_ap": "AP",
}
MIN_CLASS_OBJECTS = 10  # `class_ap` skips smaller classes, whose AP is mostly sampling error
TOLERANCE = 1e-12  # rounding error in a sum of fractions, which must not fail a gate


class Gate(NamedTuple):
    """A limit on one of the metrics in `METRIC_TITLES`, as a fraction."""

    metric: str
    limit: float

    def __str__(self) -> str:
        return f"{self.limit:g}" if self.metric == "map" else f"{self.metric}={self.limit:g}"


def parse_gates(values: Iterable[str], flag: str) -> list[Gate]:
    """Parse the `values` of `flag`. Each is METRIC=VALUE, a bare mAP, or a list with commas."""
    gates: dict[str, Gate] = {}
    for value in values:
        # "0,85" has a decimal comma, and must not become the two limits 0 and 85.
        for item in value.split(",") if value.count("=") > 1 else [value]:
            gate = _parse_gate(item, flag)
            if gates.setdefault(gate.metric, gate) != gate:
                raise DarkmapError(
                    f"{flag} takes one limit for {gate.metric}; "
                    f"found {gates[gate.metric].limit:g} and {gate.limit:g}",
                    kind="conflicting_options",
                )
    return list(gates.values())


def _parse_gate(text: str, flag: str) -> Gate:
    name, separator, limit_text = text.rpartition("=")
    metric = name.strip().lower().replace("-", "_") if separator else "map"
    if metric not in METRIC_TITLES:
        hint = format_suggestion(metric, METRIC_TITLES) or f"; use {', '.join(METRIC_TITLES)}"
        raise DarkmapError(f"{flag}: unknown metric {name!r}{hint}", kind="invalid_option")
    with suppress(ValueError):
        if 0 <= float(limit_text) <= 1:
            return Gate(metric, float(limit_text))
    example = "0.02" if flag == "--max-drop" else "0.85"
    raise DarkmapError(
        f"{flag} must be a fraction from 0 to 1, such as {example}; found {limit_text}",
        kind="invalid_option",
    )


def get_metric_values(scores: Scores, metric: str) -> dict[str, float]:
    """Return the values that a gate on `metric` tests, by title. `class_ap` has one for each class.

    An undefined value, such as the precision of a model without detections, counts as 0.
    """
    if metric != "class_ap":
        return {METRIC_TITLES[metric]: getattr(scores, metric) or 0.0}
    class_names = [row.name for row in scores.classes]
    has_duplicate_names = len(set(class_names)) < len(class_names)
    values = {
        f"AP of {row.name}" + (f" (class {row.id})" if has_duplicate_names else ""): row.ap or 0.0
        for row in scores.classes
        if row.truths >= MIN_CLASS_OBJECTS
    }
    if not values:
        raise DarkmapError(
            f"a class_ap limit cannot be tested: no class has {MIN_CLASS_OBJECTS} objects",
            kind="inapplicable_option",
        )
    return values


def find_minimum_failures(scores: Scores, gates: Sequence[Gate]) -> Iterator[str]:
    """Yield a message for each metric of `scores` that is under its limit in `gates`."""
    for gate in gates:
        for title, value in get_metric_values(scores, gate.metric).items():
            if value < gate.limit - TOLERANCE:
                yield f"{title} is {value:.6f}, under --fail-under {gate}"


def find_drop_failures(baseline: Scores, candidate: Scores, gates: Sequence[Gate]) -> Iterator[str]:
    """Yield a message for each metric that drops by more than its limit in `gates`."""
    for gate in gates:
        candidate_values = get_metric_values(candidate, gate.metric)
        for title, baseline_value in get_metric_values(baseline, gate.metric).items():
            drop = baseline_value - candidate_values.get(title, 0.0)
            if drop > gate.limit + TOLERANCE:
                yield f"{title} drops by {drop:.6f}, more than --max-drop {gate}"
