"""Classify each FP and FN by error kind, and compute the mAP cost of each kind.

The kinds and their costs are those of TIDE (Bolya et al., ECCV 2020).
"""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import BoolArray, FloatArray, IntArray
from darkmap.scoring import RankedOutcomes, Scores, average_precision
from darkmap.scoring.matching import Outcome, find_nearest_truths, rank_detections

BACKGROUND_IOU = 0.1
NO_ERROR = -1  # the kind of a box that is not an error


class ErrorKind(IntEnum):
    WRONG_CLASS = 0
    POOR_BOX = 1
    BOTH = 2
    DUPLICATE = 3
    BACKGROUND = 4
    MISSED = 5
    LOW_SCORE = 6  # not in TIDE: an FN at the score threshold that does not reduce the mAP

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class ErrorCost:
    kind: ErrorKind
    gain: float  # the mAP increase from correcting only this kind
    count: int  # at any score, as TIDE counts
    fp: int  # above the score threshold
    fn: int  # at the score threshold


@dataclass(frozen=True, eq=False)
class BoxErrors:
    """Rows of the detections or of the ground truth, with their error kinds.

    The counterpart of a detection is the object that it overlaps, and the counterpart of an
    object is the detection that matches it or nearly does.
    """

    row: IntArray
    kind: NDArray[np.int8]
    counterpart_row: IntArray  # -1 if there is no counterpart
    iou: FloatArray  # with the counterpart

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, index: IntArray | BoolArray) -> BoxErrors:
        return BoxErrors(
            self.row[index], self.kind[index], self.counterpart_row[index], self.iou[index]
        )


@dataclass(frozen=True, eq=False)
class ErrorAnalysis:
    """The TPs, FPs and FNs at the score threshold, and the cost of each error kind."""

    tp: IntArray  # ground truth rows
    fp: BoxErrors  # detections, in descending order of score
    fn: BoxErrors  # ground truth
    by_image: NDArray[np.int64]  # counts by [image, (TP, FP, FN)]
    costs: tuple[ErrorCost, ...]
    # Every row, at any score. An object's kind is the one that it has when it is an FN.
    all_detections: BoxErrors
    all_objects: BoxErrors

    @property
    def severity(self) -> FloatArray:
        """Each image's 1 - F1, smoothed so that an image with a single error is not the worst."""
        tp, fp, fn = self.by_image.T
        return np.asarray((fp + fn) / (2 * tp + fp + fn + 1))


def analyze_errors(result: Scores) -> ErrorAnalysis:
    """Classify the errors of `result`, and compute their costs."""
    is_counted, tp_rows = result.matches.is_counted[:, 0], np.flatnonzero(result.is_detected)
    all_fp = _classify_false_positives(result, np.flatnonzero(is_counted))
    correctable_fp = _select_correctable(result, all_fp)
    all_objects = _classify_objects(result, correctable_fp)
    fn = all_objects[is_counted & ~result.is_detected]
    fp = _sort_by_score(all_fp[result.is_above_threshold[all_fp.row]], result.detections.score)

    missed_rows = fn.row[fn.kind == ErrorKind.MISSED]
    gains = _compute_gains(result, all_fp, correctable_fp, missed_rows)
    total_counts, fp_counts, fn_counts = (
        np.bincount(errors.kind, minlength=len(ErrorKind)).tolist() for errors in (all_fp, fp, fn)
    )
    total_counts[ErrorKind.MISSED] = len(missed_rows)
    costs = tuple(
        ErrorCost(kind, gains.get(kind, 0.0), total_counts[kind], fp_counts[kind], fn_counts[kind])
        for kind in ErrorKind
    )

    truth_images = result.truth.image
    outcome_images = truth_images[tp_rows], result.detections.image[fp.row], truth_images[fn.row]
    counts_by_image = np.column_stack(
        [np.bincount(images, minlength=result.images) for images in outcome_images]
    )
    all_detections = _classify_detections(result, all_fp)
    return ErrorAnalysis(tp_rows, fp, fn, counts_by_image, costs, all_detections, all_objects)


def _classify_false_positives(result: Scores, counted_rows: IntArray) -> BoxErrors:
    """Classify every FP, at any score, by its overlap with the objects in `counted_rows`."""
    fp_rows = np.flatnonzero(result.outcome == Outcome.FP)
    nearest_rows, iou, is_match = find_nearest_truths(
        result.truth[counted_rows], result.detections[fp_rows], result.protocol
    )
    same_class_iou, other_class_iou = iou.T
    matches_same_class, matches_other_class = is_match.T
    # The first true condition determines the kind. The order is TIDE's.
    conditions = {
        ErrorKind.POOR_BOX: (same_class_iou >= BACKGROUND_IOU) & ~matches_same_class,
        ErrorKind.WRONG_CLASS: matches_other_class,
        ErrorKind.DUPLICATE: matches_same_class,
        ErrorKind.BOTH: other_class_iou > BACKGROUND_IOU,
    }
    kind = np.select([*conditions.values()], [*conditions], ErrorKind.BACKGROUND).astype(np.int8)
    has_wrong_class = (kind == ErrorKind.WRONG_CLASS) | (kind == ErrorKind.BOTH)
    nearest_indices = np.where(has_wrong_class, nearest_rows[:, 1], nearest_rows[:, 0])
    truth_rows = np.pad(counted_rows, (0, 1), constant_values=-1)[nearest_indices]
    truth_iou = np.where(has_wrong_class, other_class_iou, same_class_iou)
    is_background = kind == ErrorKind.BACKGROUND
    return BoxErrors(
        fp_rows,
        kind,
        np.where(is_background, -1, truth_rows),
        np.where(is_background, 0, truth_iou),
    )


def _select_correctable(result: Scores, all_fp: BoxErrors) -> BoxErrors:
    """Select, for each unmatched object, the best FP that one correction would make a TP."""
    fp = all_fp[(all_fp.kind == ErrorKind.WRONG_CLASS) | (all_fp.kind == ErrorKind.POOR_BOX)]
    fp = fp[result.matches.matched_detection[fp.counterpart_row] < 0]
    fp = _sort_by_score(fp, result.detections.score)
    return fp[np.unique(fp.counterpart_row, return_index=True)[1]]


def _sort_by_score(detections: BoxErrors, scores: FloatArray) -> BoxErrors:
    return detections[np.argsort(-scores[detections.row], kind="stable")]


def _classify_detections(result: Scores, all_fp: BoxErrors) -> BoxErrors:
    count, matches = len(result.detections), result.matches
    kind, truth_rows, iou = np.full(count, NO_ERROR, np.int8), np.full(count, -1), np.zeros(count)
    kind[all_fp.row], iou[all_fp.row] = all_fp.kind, all_fp.iou
    truth_rows[all_fp.row] = all_fp.counterpart_row
    matched_rows = np.flatnonzero(matches.matched_detection >= 0)
    tp_rows = matches.matched_detection[matched_rows]
    truth_rows[tp_rows], iou[tp_rows] = matched_rows, matches.matched_iou[matched_rows]
    return BoxErrors(np.arange(count), kind, truth_rows, iou)


def _classify_objects(result: Scores, correctable_fp: BoxErrors) -> BoxErrors:
    detection_rows, iou = result.matches.matched_detection.copy(), result.matches.matched_iou.copy()
    kind = np.where(detection_rows >= 0, ErrorKind.LOW_SCORE, ErrorKind.MISSED).astype(np.int8)
    rows = correctable_fp.counterpart_row
    kind[rows], iou[rows] = correctable_fp.kind, correctable_fp.iou
    detection_rows[rows] = correctable_fp.row
    return BoxErrors(np.arange(len(kind)), kind, detection_rows, iou)


def _compute_gains(
    result: Scores, all_fp: BoxErrors, correctable_fp: BoxErrors, missed_rows: IntArray
) -> dict[ErrorKind, float]:
    """Compute the mAP increase from correcting each error kind separately.

    The kind's FPs in `correctable_fp` become TPs, and its other FPs are ignored. The objects
    in `missed_rows` are corrected by removing them.
    """
    truth, detections = result.truth, result.detections
    baseline = replace(result.ranked(), outcomes=result.matches.outcome[None])
    is_retained = result.matches.is_counted[:, 0].copy()
    is_retained[missed_rows] = False
    corrected_map = {
        ErrorKind.MISSED: _compute_map(result, replace(baseline, truth=truth[is_retained]))
    }
    for kind in (kind for kind in ErrorKind if kind < ErrorKind.MISSED):
        outcome, corrected_fp = result.outcome.copy(), correctable_fp[correctable_fp.kind == kind]
        outcome[all_fp.row[all_fp.kind == kind]] = Outcome.IGNORED
        outcome[corrected_fp.row] = Outcome.TP
        ranking = result.ranking
        if kind == ErrorKind.WRONG_CLASS:
            class_id = detections.class_id.copy()
            class_id[corrected_fp.row] = truth.class_id[corrected_fp.counterpart_row]
            relabeled_detections = replace(detections, class_id=class_id)
            ranking = rank_detections(truth, relabeled_detections, len(truth.class_names))
        ranked_outcomes = replace(baseline, outcomes=outcome[None, ranking.order], ranking=ranking)
        corrected_map[kind] = _compute_map(result, ranked_outcomes)
    baseline_map = _compute_map(result, baseline)
    return {kind: max(value - baseline_map, 0.0) for kind, value in corrected_map.items()}


def _compute_map(result: Scores, outcomes: RankedOutcomes) -> float:
    """Compute the mAP of `outcomes` with the protocol and the classes of `result`."""
    return result.compute_map(average_precision(outcomes, result.protocol).ap[:, 0])
