"""Apply the limits of `--max-drop` to comparisons."""

from collections.abc import Iterator, Sequence

from darkmap.comparison.result import Comparison
from darkmap.gates import Gate, find_drop_failures

_THRESHOLD_METRICS = frozenset({"precision", "recall", "f1"})


def find_gate_failures(comparisons: Sequence[Comparison], gates: Sequence[Gate]) -> Iterator[str]:
    """Yield a message for each metric of a candidate that drops by more than its limit."""
    for comparison in comparisons:
        prefix = f"{comparison.label}: " if len(comparisons) > 1 else ""
        for gate in gates:
            # A common score floor must not hide detections that are missing at the threshold.
            uses_threshold = gate.metric in _THRESHOLD_METRICS
            tested = (comparison.untruncated or comparison) if uses_threshold else comparison
            yield from (prefix + text for text in find_drop_failures(tested.a, tested.b, [gate]))
