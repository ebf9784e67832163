"""Build the comparison of each candidate with the baseline."""

from collections.abc import Sequence
from copy import replace

from darkmap.analysis.bootstrap import ERROR_RATE
from darkmap.analysis.snapshot import BootstrapSnapshot
from darkmap.comparison.result import Comparison
from darkmap.comparison.score_floors import ScoreFloors, find_unequal_floors, truncate_result
from darkmap.comparison.validation import pair_with_baseline
from darkmap.datasets.groups import GroupSpec, read_groups
from darkmap.errors import DarkmapError
from darkmap.result import Result

# A common floor that retains less of an mAP than this would hide most differences.
_MIN_RETAINED_RATIO = 0.5


def compare_results(
    results: Sequence[Result], by: GroupSpec | None, *, resample_groups: bool
) -> list[Comparison]:
    """Compare each of `results[1:]` with `results[0]`, with Bonferroni's correction."""
    baseline, *candidates = results
    image_groups = baseline.image_groups if by is None else read_groups(by, baseline.truth)
    if image_groups is not None:
        baseline = baseline.by(image_groups)
    elif resample_groups:
        raise DarkmapError("resample_groups requires groups; pass by", kind="inapplicable_option")
    snapshot, error_rate = BootstrapSnapshot.from_scores(baseline), ERROR_RATE / len(candidates)
    comparisons = []
    for index, result in enumerate(candidates, start=1):
        label = format_label(index)
        candidate = pair_with_baseline(baseline, result, label)
        if image_groups is not None:
            candidate = candidate.by(image_groups)
        comparison = Comparison(baseline, candidate, snapshot, label, error_rate, resample_groups)
        comparisons.append(_apply_common_min_score(comparison))
    return comparisons


def format_label(index: int) -> str:
    """Return the label of the source at `index`: A to Z, then AA, AB, ..."""
    prefix_index, letter_index = divmod(index, 26)
    return (format_label(prefix_index - 1) if prefix_index else "") + chr(ord("A") + letter_index)


def _apply_common_min_score(comparison: Comparison) -> Comparison:
    """Truncate both results at the higher score floor, if the unequal floors are decisive.

    They are decisive if they change the verdict, or cause more than half of the difference.
    """
    if not (score_floors := find_unequal_floors(comparison.a, comparison.b)):
        return comparison
    a, b = (truncate_result(result, max(score_floors)) for result in (comparison.a, comparison.b))
    if (a.map, b.map) == (comparison.a.map, comparison.b.map):
        return comparison
    truncated = replace(
        comparison,
        a=a,
        b=b,
        baseline_snapshot=BootstrapSnapshot.from_scores(a),
        deciding_floors=ScoreFloors(*score_floors, gap=b.map - a.map),
        untruncated=comparison,
    )
    is_halved = abs(b.map - a.map) < abs(comparison.b.map - comparison.a.map) / 2
    if not is_halved and truncated.verdict == comparison.verdict:
        return comparison
    if (
        a.map < _MIN_RETAINED_RATIO * comparison.a.map
        or b.map < _MIN_RETAINED_RATIO * comparison.b.map
    ):
        raise DarkmapError(
            f"cannot compare A and {comparison.label}: their lowest scores are "
            f"{score_floors[0]:.3g} and "
            f"{score_floors[1]:.3g}, and a common score floor would remove most of the "
            "mAP; save both "
            f"with a minimum score of {min(score_floors):.3g}",
            kind="score_floor_mismatch",
        )
    return truncated
