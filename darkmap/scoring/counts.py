"""TP, FP and FN above a score threshold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import Detections, FloatArray, IndexArray
from darkmap.scoring import _curves
from darkmap.scoring.matching import Matches, Outcome, Ranking


@dataclass(frozen=True)
class Counts:
    """TP, FP and FN at one threshold. A ratio whose denominator is 0 is None."""

    tp: int
    fp: int
    fn: int
    iou_sum: float

    @property
    def precision(self) -> float | None:
        return _divide_or_none(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> float | None:
        return _divide_or_none(self.tp, self.tp + self.fn)

    @property
    def f1(self) -> float | None:
        return _divide_or_none(2 * self.tp, 2 * self.tp + self.fp + self.fn)

    @property
    def average_iou(self) -> float | None:
        """Darknet's metric, in which each FP counts as IoU 0."""
        return _divide_or_none(self.iou_sum, self.tp + self.fp)

    @property
    def hit_iou(self) -> float | None:
        """The mean IoU of the TPs."""
        return _divide_or_none(self.iou_sum, self.tp)

    def to_dict(self) -> dict[str, float | None]:
        names = ("tp", "fp", "fn", "precision", "recall", "f1", "average_iou", "hit_iou")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class BestThreshold:
    thresh: float
    f1: float
    precision: float
    recall: float


@dataclass(frozen=True, eq=False)
class ThresholdCurve:
    """The counts at each value of `thresh`, for one class or for all classes."""

    thresh: FloatArray
    tp: NDArray[np.integer]
    fp: NDArray[np.integer]
    truths: int

    @property
    def precision(self) -> FloatArray:
        """NaN where no detection is above the threshold."""
        return np.asarray(self.tp / np.where(self.tp + self.fp, self.tp + self.fp, np.nan))

    @property
    def recall(self) -> FloatArray:
        return self.tp / max(self.truths, 1)

    @property
    def f1(self) -> FloatArray:
        return np.asarray(2.0 * self.tp / np.maximum(self.tp + self.fp + self.truths, 1))

    @property
    def best(self) -> BestThreshold | None:
        """The highest threshold with the maximum F1, or None if there is no TP."""
        f1 = self.f1
        best_index = len(f1) - 1 - int(f1[::-1].argmax())
        if not f1[best_index]:
            return None
        columns = (self.thresh, f1, self.precision, self.recall)
        return BestThreshold(*(float(column[best_index]) for column in columns))


def count_above_thresholds(
    detections: Detections,
    ranking: Ranking,
    matches: Matches,
    thresholds: FloatArray,
    *,
    pooled: bool = False,
) -> IndexArray:
    """Count detections above each of the ascending `thresholds`, by [outcome, class, threshold].

    If `pooled`, all classes are summed into one.
    """
    rounded = thresholds.astype(detections.score.dtype)
    return _curves.count_above_thresholds(
        detections.score, rounded, ranking.order, ranking.starts, matches.outcome, pooled
    )


def compute_counts(
    detections: Detections,
    ranking: Ranking,
    matches: Matches,
    class_thresholds: FloatArray,
    *,
    as_darknet: bool,
) -> list[Counts]:
    """Return the counts of each class above its entry in `class_thresholds`, and then the total.

    A truth is assigned to its highest-scoring detection. If `as_darknet`, it is assigned to its
    first detection in array order, even one below the threshold, and a detection of a difficult
    object is an FP.
    """
    thresholds = class_thresholds.astype(detections.score.dtype)
    outcome_counts = _count_outcomes(detections, ranking, matches, thresholds)
    detection_counts = outcome_counts.sum(axis=0)
    if not as_darknet:
        detection_counts -= outcome_counts[Outcome.IGNORED]
    rows = matches.first_detection if as_darknet else matches.matched_detection
    iou = matches.first_detection_iou if as_darknet else matches.matched_iou

    detected = np.flatnonzero(rows >= 0)
    class_id = detections.class_id[rows[detected]]
    detected = detected[detections.score[rows[detected]] > thresholds[class_id]]
    detected = detected[rows[detected].argsort()]
    # The last bin is the total. IoU is summed in Darknet's order and precision.
    total_bin = len(detection_counts)
    bins = np.append(detections.class_id[rows[detected]], np.full(len(detected), total_bin))
    tp = np.bincount(bins, minlength=total_bin + 1)
    iou_sums = np.zeros(len(tp), np.float32 if as_darknet else np.float64)
    np.add.at(iou_sums, bins, np.tile(iou[detected], 2).astype(iou_sums.dtype))
    fp = np.append(detection_counts, detection_counts.sum()) - tp
    fn = np.append(matches.truth_counts[:, 0], matches.truth_counts[:, 0].sum()) - tp
    return list(map(Counts, tp.tolist(), fp.tolist(), fn.tolist(), iou_sums.tolist(), strict=True))


def _count_outcomes(
    detections: Detections, ranking: Ranking, matches: Matches, class_thresholds: FloatArray
) -> IndexArray:
    """Count the detections above their class's threshold, by [outcome, class]."""
    counts = count_above_thresholds(detections, ranking, matches, class_thresholds[:1])
    for class_id in np.flatnonzero(class_thresholds != class_thresholds[0]).tolist():
        counts[:, [class_id]] = count_above_thresholds(
            detections, ranking.select_class(class_id), matches, class_thresholds[[class_id]]
        )
    return counts[:, :, 0]


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None
