"""The outcomes at about 100 score thresholds, computed from one matching.

Detections are matched in descending order of score, so a threshold changes neither a box's
outcome nor its error kind. It determines only whether the box is counted. A step is an index into
the thresholds, and a box is counted in a half-open range of steps, [start, end). One extra step,
`run_step`, represents the result's own thresholds, which may differ between classes.
"""

from dataclasses import dataclass

import numpy as np

from darkmap.analysis.confusion import pair_misclassifications
from darkmap.analysis.error_analysis import ErrorAnalysis, ErrorKind
from darkmap.boxes import BoolArray, FloatArray, IntArray
from darkmap.scoring import Scores
from darkmap.scoring.matching import Outcome, find_nearest_truths

_INTERVAL_COUNT = 100


@dataclass(frozen=True, eq=False)
class ThresholdSweep:
    thresholds: FloatArray  # ascending; includes `protocol.thresh` and the best threshold
    detection_end_steps: IntArray  # the first step at which each detection is not counted
    object_end_steps: IntArray  # the first step at which each object is an FN
    misclassifications: IntArray  # rows of (truth row, detection row, start, end)
    # Rows of (class id, detail, start, end, count) for "tp", "fp", "fn" and "misclassifications".
    # The detail is the error kind, or the detected class id of a misclassification.
    count_rows: dict[str, IntArray]

    @property
    def run_step(self) -> int:
        return len(self.thresholds)


def sweep_thresholds(result: Scores, errors: ErrorAnalysis) -> ThresholdSweep:
    """Compute the step ranges of the boxes of `result`, and count the boxes in each range."""
    truth, detections = result.truth, result.detections
    thresholds = _select_thresholds(result)
    run_step = len(thresholds)
    # Compare in the precision of the scores, as the counts at a threshold do.
    end_steps = np.searchsorted(thresholds.astype(detections.score.dtype), detections.score)
    object_end_steps = np.append(end_steps, 0)[result.matches.matched_detection]
    misclassifications = _find_misclassifications(
        result, errors, end_steps, object_end_steps, run_step
    )

    objects = errors.all_objects[result.matches.is_counted[:, 0]]
    object_class_ids, fn_start_steps = truth.class_id[objects.row], object_end_steps[objects.row]
    all_fp = errors.all_detections[result.outcome == Outcome.FP]
    truth_rows, detection_rows, *step_ranges = misclassifications.T
    sweep_rows = {
        "tp": _count_rows(object_class_ids, 0, 0, fn_start_steps),
        "fp": _count_rows(detections.class_id[all_fp.row], all_fp.kind, 0, end_steps[all_fp.row]),
        "fn": _count_rows(object_class_ids, objects.kind, fn_start_steps, run_step),
    }
    run_range = run_step, run_step + 1
    run_rows = {
        "tp": _count_rows(truth.class_id[errors.tp], 0, *run_range),
        "fp": _count_rows(detections.class_id[errors.fp.row], errors.fp.kind, *run_range),
        "fn": _count_rows(truth.class_id[errors.fn.row], errors.fn.kind, *run_range),
    }
    count_rows = {name: np.vstack([rows, run_rows[name]]) for name, rows in sweep_rows.items()}
    count_rows["misclassifications"] = _count_rows(
        truth.class_id[truth_rows], detections.class_id[detection_rows], *step_ranges
    )
    return ThresholdSweep(thresholds, end_steps, object_end_steps, misclassifications, count_rows)


def _select_thresholds(result: Scores) -> FloatArray:
    curve_thresholds, best = result.threshold_curve().thresh, result.best_threshold
    upper_limit = 2 * curve_thresholds[-1] - curve_thresholds[-2]
    thresholds = np.linspace(curve_thresholds[0], upper_limit, _INTERVAL_COUNT + 1)
    # Rounding makes each threshold equal to the number that its decimal form is parsed as.
    thresholds = np.append(thresholds, best.thresh if best else 0).round(6)
    return np.union1d(thresholds, result.protocol.thresh)


def _find_misclassifications(
    result: Scores,
    errors: ErrorAnalysis,
    end_steps: IntArray,
    object_end_steps: IntArray,
    run_step: int,
) -> IntArray:
    """Pair FNs with FPs at every step, because an FN's pair depends on the other FNs."""
    truth, detections, protocol = result.truth, result.detections, result.protocol
    is_counted = result.matches.is_counted[:, 0]
    # Only the few FPs that match an object of another class can be paired at any step.
    candidate_kinds = ErrorKind.WRONG_CLASS, ErrorKind.POOR_BOX
    candidates = np.flatnonzero(np.isin(errors.all_detections.kind, candidate_kinds))
    nearest = find_nearest_truths(truth[is_counted], detections[candidates], protocol)
    candidates = candidates[nearest.is_match[:, 1]]
    candidates = candidates[np.argsort(-detections.score[candidates], kind="stable")]

    def pair_at_step(step: int, is_fn: BoolArray, is_above_threshold: BoolArray) -> IntArray:
        fp_rows, fn_rows = candidates[is_above_threshold], np.flatnonzero(is_counted & is_fn)
        fn_rows = fn_rows[np.isin(truth.image[fn_rows], detections.image[fp_rows])]
        fn_indices, fp_indices = pair_misclassifications(
            truth[fn_rows], detections[fp_rows], protocol
        )
        steps = np.full(len(fn_indices), step)
        return np.column_stack([fn_rows[fn_indices], fp_rows[fp_indices], steps])

    pairs = [
        pair_at_step(step, object_end_steps <= step, end_steps[candidates] > step)
        for step in range(end_steps[candidates].max(initial=0))
    ]
    pairs.append(pair_at_step(run_step, ~result.is_detected, result.is_above_threshold[candidates]))
    return _merge_consecutive_steps(np.vstack(pairs))


def _merge_consecutive_steps(pairs: IntArray) -> IntArray:
    """Convert rows of (truth row, detection row, step) to rows that end with (start, end)."""
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    is_start = (np.diff(pairs, axis=0, prepend=-1) != (0, 0, 1)).any(axis=1)
    is_start[:1] = True
    return np.column_stack([pairs[is_start], pairs[np.roll(is_start, -1), 2] + 1])


def _count_rows(*columns: IntArray | int) -> IntArray:
    """Count the distinct rows of `columns`, which are class id, detail, start and end."""
    values = np.array(np.broadcast_arrays(*columns))
    values = values[:, values[2] < values[3]]
    shape = values.max(axis=1, initial=0) + 1
    keys, counts = np.unique(np.ravel_multi_index(tuple(values), shape), return_counts=True)
    return np.column_stack([*np.unravel_index(keys, shape), counts])
