"""`Scores`: the metrics of one set of detections under one protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import BoolArray, Detections, FloatArray, Truth
from darkmap.errors import DarkmapError, format_suggestion
from darkmap.scoring.average_precision import (
    RankedLists,
    RankedOutcomes,
    average_precision,
    make_recall_levels,
)
from darkmap.scoring.counts import (
    BestThreshold,
    Counts,
    ThresholdCurve,
    compute_counts,
    count_above_thresholds,
)
from darkmap.scoring.curves import Curve, PRCurves
from darkmap.scoring.matching import (
    IOU_SWEEP,
    SIZE_RANGES,
    Matches,
    Outcome,
    Ranking,
    match_detections,
    rank_detections,
)
from darkmap.scoring.options import ClassSelection
from darkmap.scoring.protocols import Protocol
from darkmap.scoring.selection import find_averaged_classes, resolve_class_thresholds, select_boxes

_THRESHOLD_STEP_COUNT = 1000
_PLOTTED_RECALL_COUNT = 201


@dataclass(frozen=True)
class ClassResult(Counts):
    """The metrics of one class. `ap` is None if the protocol excludes the class from the mean."""

    id: int
    name: str
    ap: float | None
    truths: int
    detections: int
    darknet: Counts | None


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Counts):
    """The mAP, the counts at the score threshold, and the matches that they are computed from.

    Metrics are fractions. Those that need further matching are computed on first access.
    """

    map: float
    classes: tuple[ClassResult, ...]
    darknet: Counts | None  # the counts that Darknet prints, under its protocol
    protocol: Protocol
    truth: Truth
    detections: Detections
    ranking: Ranking
    matches: Matches
    ap_by_iou: FloatArray  # [class id, IoU threshold of `matches`]
    run: Mapping[str, Any] = field(default_factory=dict)  # the input files, engine and settings

    @classmethod
    def from_boxes(
        cls,
        truth: Truth,
        detections: Detections,
        protocol: Protocol,
        *,
        classes: ClassSelection = None,
        run: Mapping[str, Any] | None = None,
    ) -> Self:
        """Score `detections` against `truth`. Both must number their images and classes alike."""
        truth, detections, class_ids = select_boxes(truth, detections, protocol, classes)
        names = truth.class_names
        class_thresholds = resolve_class_thresholds(names, protocol)
        ranking = rank_detections(
            truth, detections, len(names), quicksort_ties=protocol.quicksort_ties
        )
        iou_thresholds = _get_iou_thresholds(protocol)
        matches = match_detections(
            truth, detections, ranking, protocol, iou_thresholds, by_size=protocol.by_size
        )
        ranked = _get_ranked_outcomes(truth, detections, ranking, matches)
        ap_by_iou = average_precision(ranked, protocol).ap
        ap = compute_class_ap(ap_by_iou, protocol).tolist()
        is_averaged = find_averaged_classes(truth, matches.truth_counts[:, 0], protocol)

        arguments = detections, ranking, matches, class_thresholds
        counts = compute_counts(*arguments, as_darknet=False)
        darknet = compute_counts(*arguments, as_darknet=True) if protocol.darknet_counts else None
        class_results = tuple(
            ClassResult(
                **vars(counts[class_id]),
                id=class_id,
                name=names[class_id],
                ap=ap[class_id] if is_averaged[class_id] else None,
                truths=int(matches.truth_counts[class_id, 0]),
                detections=int(
                    (matches.outcome[ranking.get_class_slice(class_id)] != Outcome.IGNORED).sum()
                ),
                darknet=darknet[class_id] if darknet else None,
            )
            for class_id in class_ids
        )
        averaged_aps = [row.ap for row in class_results if row.ap is not None]
        return cls(
            **vars(counts[-1]),
            map=sum(averaged_aps) / max(len(averaged_aps), 1),
            classes=class_results,
            darknet=darknet[-1] if darknet else None,
            protocol=protocol,
            truth=truth,
            detections=detections,
            ranking=ranking,
            matches=matches,
            ap_by_iou=ap_by_iou,
            run=run or {},
        )

    def rescore(self, protocol: Protocol) -> Self:
        """Score the same boxes and classes under `protocol`."""
        return self.from_boxes(self.truth, self.detections, protocol, run=self.run)

    def ranked(self, matches: Matches | None = None, size: int = 0) -> RankedOutcomes:
        """Return the input of `average_precision`, for `matches` (by default, this result's)."""
        matches = matches or self.matches
        return _get_ranked_outcomes(self.truth, self.detections, self.ranking, matches, size)

    def get_ranked_lists(self) -> RankedLists:
        """Return each class's outcomes at the IoU thresholds that its AP is averaged over."""
        lists = self.ranked().to_lists()
        return lists._replace(outcomes=lists.outcomes[1:]) if self.protocol.iou_sweep else lists

    def __eq__(self, other: object) -> bool:
        """Compare the protocol and the metrics of every class."""
        if not isinstance(other, Scores):
            return NotImplemented
        return (self.protocol, self.classes) == (other.protocol, other.classes)

    def __hash__(self) -> int:
        return hash((self.protocol, self.classes))

    def __repr__(self) -> str:
        return (
            f"Result(protocol={self.protocol.name!r}, map={self.map:.4f}, "
            f"tp={self.tp}, fp={self.fp}, fn={self.fn}, classes={len(self.classes)})"
        )

    def __getitem__(self, key: int | str) -> ClassResult:
        """Return the class whose id or name is `key`."""
        if key not in self._class_by_key:
            hint = format_suggestion(str(key), (row.name for row in self.classes))
            raise DarkmapError(f"no class {key!r} was scored{hint}", kind="unknown_class")
        return self._class_by_key[key]

    @cached_property
    def _class_by_key(self) -> dict[int | str, ClassResult]:
        return {key: row for row in reversed(self.classes) for key in (row.id, row.name)}

    __iter__ = None  # __getitem__ would otherwise make this iterable

    @property
    def map_present(self) -> float | None:
        """The mean AP of the classes that have objects."""
        return _compute_optional_mean([row.ap or 0.0 for row in self.classes if row.truths])

    @property
    def classes_in_mean(self) -> list[int]:
        """The ids of the classes that mAP is averaged over."""
        return [row.id for row in self.classes if row.ap is not None]

    @property
    def scored_detections(self) -> int:
        """The number of detections that are a TP or an FP, at any score."""
        return sum(row.detections for row in self.classes)

    def compute_map(self, ap: FloatArray) -> float:
        """Average `ap`, which is indexed by class id, over `classes_in_mean`."""
        return float(ap[self.classes_in_mean].sum()) / max(len(self.classes_in_mean), 1)

    @property
    def images(self) -> int:
        """The number of images."""
        truth = self.truth
        size_count = 0 if truth.image_sizes is None else len(truth.image_sizes)
        name_count = max(len(truth.image_names), len(truth.image_paths))
        return max(name_count, size_count, self.ranking.image_count)

    @property
    def map_50_95(self) -> float:
        """mAP averaged over IoU 0.5, 0.55, ... 0.95, under the protocol's other rules."""
        if self.protocol.iou_sweep:
            return self.map
        return _compute_optional_mean([ap for ap in self.ap_50_95 if ap is not None]) or 0.0

    @cached_property
    def ap_50_95(self) -> tuple[float | None, ...]:
        """AP averaged over IoU 0.5, 0.55, ... 0.95, for each of `classes`."""
        ap = self._sweep_ap.mean(axis=1).tolist()
        return tuple(None if row.ap is None else ap[row.id] for row in self.classes)

    @property
    def map_by_iou(self) -> dict[float, float]:
        """mAP at each IoU from 0.5 to 0.95: `map_by_iou[0.75]`."""
        ap = self._sweep_ap[self.classes_in_mean]
        return {
            round(iou, 2): _compute_optional_mean(ap[:, index]) or 0.0
            for index, iou in enumerate(IOU_SWEEP)
        }

    @cached_property
    def _sweep_ap(self) -> FloatArray:
        if self.protocol.iou_sweep:
            return self.ap_by_iou[:, 1:]
        sweep = match_detections(
            self.truth, self.detections, self.ranking, self.protocol, IOU_SWEEP
        )
        return average_precision(self.ranked(sweep), self.protocol).ap

    @cached_property
    def ap_by_size(self) -> dict[str, float | None]:
        """mAP of small, medium and large objects; empty if the sizes in pixels are unknown."""
        truth, detections, matches = self.truth, self.detections, self.matches
        if not self.protocol.by_size:
            if truth.box_format == "yolo":
                if truth.image_sizes is None:
                    return {}
                truth = truth.to_format("xywh", truth.image_sizes)
                detections = detections.to_format("xywh", truth.image_sizes)
            thresholds = _get_iou_thresholds(self.protocol)
            matches = match_detections(
                truth, detections, self.ranking, self.protocol, thresholds, by_size=True
            )

        def compute_size_map(size: int) -> float | None:
            ap, _, truth_counts = average_precision(self.ranked(matches, size), self.protocol)
            return _compute_optional_mean(compute_class_ap(ap, self.protocol)[truth_counts > 0])

        return {name: compute_size_map(size) for size, name in enumerate(SIZE_RANGES, start=1)}

    @cached_property
    def coco(self) -> dict[str, float | None] | None:
        """The twelve metrics of pycocotools in its order, under the coco protocol."""
        if not self.protocol.by_size:
            return None
        truth_counts, limits = self.matches.truth_counts, self.protocol.limits
        sweep_ap = self.ap_by_iou[truth_counts[:, 0] > 0, 1:]

        def compute_recall(size: int, limit_index: int) -> float | None:
            has_objects = truth_counts[:, size] > 0
            tp = self.matches.tp[has_objects, size, 1:, limit_index]
            return _compute_optional_mean(tp / truth_counts[has_objects, size, None])

        return {
            "ap": _compute_optional_mean(sweep_ap),
            "ap50": _compute_optional_mean(sweep_ap[:, IOU_SWEEP.index(0.5)]),
            "ap75": _compute_optional_mean(sweep_ap[:, IOU_SWEEP.index(0.75)]),
            **{f"ap_{name}": ap for name, ap in self.ap_by_size.items()},
            **{f"ar{limit}": compute_recall(0, index) for index, limit in enumerate(limits)},
            **{f"ar_{name}": compute_recall(size, -1) for size, name in enumerate(SIZE_RANGES, 1)},
        }

    @cached_property
    def outcome(self) -> NDArray[np.uint8]:
        """The `Outcome` of each row of `detections`, regardless of its score."""
        outcome = np.empty_like(self.matches.outcome)
        outcome[self.ranking.order] = self.matches.outcome
        return outcome

    @cached_property
    def class_thresholds(self) -> FloatArray:
        """The score threshold that applies to each class id."""
        return resolve_class_thresholds(self.truth.class_names, self.protocol)

    @cached_property
    def is_above_threshold(self) -> BoolArray:
        """Whether each row of `detections` scores above the threshold of its class."""
        score = self.detections.score
        return score > self.class_thresholds.astype(score.dtype)[self.detections.class_id]

    @cached_property
    def is_detected(self) -> BoolArray:
        """Whether each row of `truth` has a TP above the threshold."""
        rows = self.matches.matched_detection
        is_detected = rows >= 0
        is_detected[is_detected] = self.is_above_threshold[rows[is_detected]]
        return is_detected

    def curve(self, key: int | str) -> Curve:
        """Return the precision and recall at each rank of the class whose id or name is `key`."""
        row = self[key]
        ranks = self.ranking.get_class_slice(row.id)
        outcome = self.matches.outcome[ranks]
        is_scored = outcome != Outcome.IGNORED
        score = self.detections.score[self.ranking.order[ranks][is_scored]]
        tp = outcome[is_scored].cumsum()
        return Curve(score, tp / np.arange(1, len(tp) + 1), tp / max(row.truths, 1))

    def interpolated_precision(self, points: int | None = None) -> tuple[FloatArray, FloatArray]:
        """Return `points` recall levels, and the envelope by [row of `classes`, level]."""
        protocol = replace(self.protocol, points=points or self.protocol.points or 11)
        precision = average_precision(self.ranked(), protocol).precision
        return make_recall_levels(protocol.points), precision[[row.id for row in self.classes]]

    @cached_property
    def pr_curves(self) -> PRCurves:
        """The interpolated curve of every class at `iou_thresh`, and their mean."""
        is_in_mean = np.array([row.ap is not None for row in self.classes])
        ap = self.ap_by_iou[[row.id for row in self.classes], 0]
        return PRCurves(*self.interpolated_precision(_PLOTTED_RECALL_COUNT), ap, is_in_mean)

    def threshold_curve(self, key: int | str | None = None) -> ThresholdCurve:
        """Return precision, recall and F1 by threshold, for class `key` or for all classes."""
        ranking, truth_count, steps = self.ranking, self.tp + self.fn, self._threshold_steps
        if key is not None:
            ranking, truth_count = ranking.select_class(self[key].id), self[key].truths
        counts = count_above_thresholds(self.detections, ranking, self.matches, steps, pooled=True)
        return ThresholdCurve(steps, counts[Outcome.TP, 0], counts[Outcome.FP, 0], truth_count)

    @cached_property
    def best_threshold(self) -> BestThreshold | None:
        """The threshold, in steps of 0.001, that maximizes F1 over all classes."""
        return self.threshold_curve().best

    @cached_property
    def _threshold_steps(self) -> FloatArray:
        # Some detectors save percentages or logits, so the steps span the range of the scores.
        score = self.detections.score
        low, high = float(np.floor(score.min(initial=0))), float(np.ceil(score.max(initial=1)))
        return low + (high - low) * (np.arange(_THRESHOLD_STEP_COUNT) / _THRESHOLD_STEP_COUNT)


def _get_iou_thresholds(protocol: Protocol) -> tuple[float, ...]:
    return (protocol.iou_thresh, *(IOU_SWEEP if protocol.iou_sweep else ()))


def _get_ranked_outcomes(
    truth: Truth, detections: Detections, ranking: Ranking, matches: Matches, size: int = 0
) -> RankedOutcomes:
    counted_truth = truth[matches.is_counted[:, size]]
    return RankedOutcomes(matches.outcomes[size], ranking, detections.image, counted_truth)


def compute_class_ap(ap: FloatArray, protocol: Protocol) -> FloatArray:
    """Reduce `ap` by [class, IoU threshold]. In a sweep, the first threshold is for counts only."""
    return np.asarray(ap[:, 1:].mean(axis=1) if protocol.iou_sweep else ap[:, 0])


def _compute_optional_mean(values: FloatArray | Sequence[float]) -> float | None:
    return float(np.mean(values)) if np.size(values) else None
