"""Per-class score thresholds that meet the objective when they are deployed together."""

from typing import NamedTuple

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.scoring import Scores
from darkmap.scoring.matching import Outcome
from darkmap.tuning.thresholds import Objective, RatioSums, Threshold, ThresholdTable

MIN_CLASS_OBJECTS = 30

_SHRINK_STEP_COUNT = 10


class CombinedMetrics(NamedTuple):
    """The metrics over all classes, with each class at its own threshold."""

    precision: float
    recall: float
    f1: float
    min_precision: float
    min_recall: float


class ClassThresholds(NamedTuple):
    by_class_id: dict[int, Threshold]
    combined: CombinedMetrics


def select_class_thresholds(
    scores: Scores, overall_table: ThresholdTable, overall_index: int, objective: Objective
) -> ClassThresholds:
    """Select a threshold for each class with MIN_CLASS_OBJECTS objects and a TP.

    A class that cannot meet `objective`, or has too few objects, keeps the overall threshold, at
    `overall_index`. The overall threshold may rely on the surplus of easy classes, which their own
    thresholds would spend. Those then move towards it until the combination meets the objective.
    """
    tables = _create_class_tables(scores, overall_table)
    selected = [
        table.select_index(objective) if table.can_meet(objective) else overall_index
        for table in tables.values()
    ]
    offsets = np.array(selected, int) - overall_index
    lowers_metric = {"precision": offsets < 0, "recall": offsets > 0, "f1": offsets != 0}
    required = objective.relax([overall_table])
    min_f1 = overall_table.curve.f1[overall_index] if objective.minimum is None else 0

    def evaluate_offsets(class_offsets: FloatArray) -> ClassThresholds:
        indices = overall_index + class_offsets.round().astype(int)
        by_class_id = {
            class_id: table.get_threshold(index, objective)
            for (class_id, table), index in zip(tables.items(), indices.tolist(), strict=True)
        }
        thresholds = np.full(
            len(scores.truth.class_names), overall_table.curve.thresh[overall_index]
        )
        thresholds[list(tables)] = overall_table.curve.thresh[indices]
        return ClassThresholds(by_class_id, _combine_classes(scores, overall_table, thresholds))

    for scale in np.linspace(1, 0, _SHRINK_STEP_COUNT + 1):
        candidate = evaluate_offsets(np.where(lowers_metric[objective.metric], scale, 1) * offsets)
        combined = candidate.combined
        if combined.f1 >= min_f1 and required.is_met_by(
            combined.min_precision, combined.min_recall
        ):
            return candidate
    return evaluate_offsets(np.zeros(len(tables)))


def _create_class_tables(
    scores: Scores, overall_table: ThresholdTable
) -> dict[int, ThresholdTable]:
    class_ids = [row.id for row in scores.classes if row.truths >= MIN_CLASS_OBJECTS]
    tables = {
        class_id: ThresholdTable(scores, overall_table.units, class_id, len(class_ids))
        for class_id in class_ids
    }
    return {class_id: table for class_id, table in tables.items() if table.curve.tp[0]}


def _combine_classes(
    scores: Scores, overall_table: ThresholdTable, thresholds: FloatArray
) -> CombinedMetrics:
    """Compute the overall metrics with `thresholds`, which are by class id."""
    detections, units = scores.detections, overall_table.units
    is_above_threshold = (
        detections.score > thresholds.astype(detections.score.dtype)[detections.class_id]
    )
    tp, detection_counts, object_counts = (
        np.bincount(units.image_unit[images], minlength=units.count)
        for images in (
            detections.image[is_above_threshold & (scores.outcome == Outcome.TP)],
            detections.image[is_above_threshold & (scores.outcome != Outcome.IGNORED)],
            scores.truth.image[scores.matches.is_counted[:, 0]],
        )
    )
    precision_sums = RatioSums.from_counts(tp, detection_counts)
    recall_sums = RatioSums.from_counts(tp, object_counts)
    return CombinedMetrics(
        precision=precision_sums.ratio.item(),
        recall=recall_sums.ratio.item(),
        f1=float(2 * tp.sum() / (detection_counts.sum() + object_counts.sum())),
        min_precision=overall_table.precision_estimator.compute_lower_bounds(precision_sums).item(),
        min_recall=overall_table.recall_estimator.compute_lower_bounds(recall_sums).item(),
    )
