"""Compare Darknet's report with a result, within the error of single-precision arithmetic."""

import math
from dataclasses import dataclass, replace

from darkmap.checking.log import DarknetReport
from darkmap.errors import DarkmapError, format_count
from darkmap.result import Result

MAP_TOLERANCE = 0.0001
AP_TOLERANCE = 0.0005
AVERAGE_IOU_TOLERANCE = 0.001
COUNT_TOLERANCE = 1
DETECTION_COUNT_TOLERANCE = 2
DETECTION_COUNT_RELATIVE_TOLERANCE = 0.0002

# Tolerances for a GPU's 10-bit mantissa. On five models, TF32 changed the mAP by up to 0.0033, the
# detection count by 0.07 %, TP and FP by 2, and a class's AP by less than one object's recall.
REDUCED_PRECISION_MAP_TOLERANCE = 0.005
REDUCED_PRECISION_OBJECT_TOLERANCE = 2  # a class's AP may also change by this many objects' recall
REDUCED_PRECISION_COUNT_TOLERANCE = 4
REDUCED_PRECISION_RELATIVE_TOLERANCE = 0.005

_EPSILON = 1e-12


@dataclass(frozen=True)
class MetricPair:
    """One metric, as Darknet printed it and as darkmap computed it."""

    name: str
    darknet: float
    darkmap: float
    tolerance: float | None  # None if the metric is shown but not compared
    format_spec: str = ","  # shows as many digits as Darknet prints

    @property
    def delta(self) -> float:
        return self.darkmap - self.darknet

    @property
    def differs(self) -> bool:
        return self.tolerance is not None and abs(self.delta) > self.tolerance + _EPSILON


@dataclass(frozen=True)
class Agreement:
    class_metrics: list[MetricPair]  # each class's AP
    overall_metrics: list[MetricPair]  # those that are independent of -thresh
    threshold_metrics: list[MetricPair]  # those that depend on -thresh

    @property
    def metrics(self) -> list[MetricPair]:
        return [*self.class_metrics, *self.overall_metrics, *self.threshold_metrics]

    @property
    def differences(self) -> list[MetricPair]:
        return [metric for metric in self.metrics if metric.differs]

    @property
    def agrees(self) -> bool:
        return not self.differences


def compare_report(
    report: DarknetReport, result: Result, tolerance: float = MAP_TOLERANCE
) -> Agreement:
    """Compare `report` with `result`. `tolerance` is for mAP, and scales the other tolerances."""
    validate_tolerance(tolerance)
    validate_class_count(report, len(result.classes))
    scale = tolerance / MAP_TOLERANCE
    return Agreement(
        _compare_class_metrics(report, result, scale),
        _compare_overall_metrics(report, result, scale),
        _compare_threshold_metrics(report, result, scale),
    )


def apply_reduced_precision_tolerances(agreement: Agreement, result: Result) -> Agreement:
    """Return `agreement` with the tolerances for a Darknet that ran in reduced precision."""

    def raise_tolerance(metric: MetricPair, tolerance: float) -> MetricPair:
        if metric.tolerance is None:
            return metric
        return replace(metric, tolerance=max(metric.tolerance, tolerance))

    def compute_count_tolerance(count: float) -> float:
        return REDUCED_PRECISION_COUNT_TOLERANCE + REDUCED_PRECISION_RELATIVE_TOLERANCE * count

    def compute_ap_tolerance(object_count: int) -> float:
        return REDUCED_PRECISION_MAP_TOLERANCE + REDUCED_PRECISION_OBJECT_TOLERANCE / object_count

    truth_count, detection_count, mean_ap = agreement.overall_metrics
    tp, fp, average_iou = agreement.threshold_metrics
    positive_count = max(tp.darknet + fp.darknet, 1)
    count_tolerance = compute_count_tolerance(positive_count)
    return Agreement(
        [
            raise_tolerance(metric, compute_ap_tolerance(row.truths)) if row.truths else metric
            for metric, row in zip(agreement.class_metrics, result.classes, strict=True)
        ],
        [
            truth_count,
            raise_tolerance(detection_count, compute_count_tolerance(detection_count.darknet)),
            raise_tolerance(mean_ap, REDUCED_PRECISION_MAP_TOLERANCE),
        ],
        [
            raise_tolerance(tp, count_tolerance),
            raise_tolerance(fp, count_tolerance),
            raise_tolerance(average_iou, count_tolerance / positive_count),
        ],
    )


def validate_tolerance(tolerance: float) -> None:
    if not isinstance(tolerance, int | float) or not MAP_TOLERANCE <= tolerance < 1:
        raise DarkmapError(
            f"tolerance is an mAP difference as a fraction, at least {MAP_TOLERANCE} and below 1 "
            f"(0.01 is one point); found {tolerance!r}",
            kind="invalid_option",
        )


def validate_class_count(report: DarknetReport, class_count: int) -> None:
    if len(report.classes) != class_count:
        raise DarkmapError(
            f"the log's report lists {format_count(len(report.classes), 'class')}, but the model "
            f"has {class_count:,}; the report is for another model, or lines are missing from it",
            kind="class_count_mismatch",
            file=report.file,
        )


def _compare_class_metrics(report: DarknetReport, result: Result, scale: float) -> list[MetricPair]:
    """Compare each AP. One class may exceed its tolerance if the mAP changed consistently.

    A single borderline detection can change a small class's AP by much more than the tolerance.
    """
    tolerance = scale * AP_TOLERANCE
    metrics = [
        MetricPair(row.name, printed_row.ap, row.ap or 0.0, tolerance, ".2%")
        for printed_row, row in zip(report.classes, result.classes, strict=True)
    ]
    if sum(metric.differs for metric in metrics) != 1:
        return metrics
    class_count, map_delta = len(metrics), result.map - report.map
    ap_delta_sum = math.fsum(m.delta for m in metrics if abs(m.delta) > report.ap_rounding_error)
    max_residual = tolerance + class_count * report.map_rounding_error
    is_consistent = abs(ap_delta_sum - class_count * map_delta) <= max_residual
    if is_consistent and abs(map_delta) <= scale * MAP_TOLERANCE:
        return [replace(metric, tolerance=None) if metric.differs else metric for metric in metrics]
    return metrics


def _compare_overall_metrics(
    report: DarknetReport, result: Result, scale: float
) -> list[MetricPair]:
    count_tolerance = scale * max(
        DETECTION_COUNT_TOLERANCE, DETECTION_COUNT_RELATIVE_TOLERANCE * report.detection_count
    )
    map_format = ".2%" if report.map_rounding_error > MAP_TOLERANCE / 100 else ".4%"
    return [
        MetricPair("truths", report.truth_count, result.tp + result.fn, 0),
        MetricPair("detections", report.detection_count, result.scored_detections, count_tolerance),
        MetricPair("mAP", report.map, result.map, scale * MAP_TOLERANCE, map_format),
    ]


def _compare_threshold_metrics(
    report: DarknetReport, result: Result, scale: float
) -> list[MetricPair]:
    counts = result.darknet or result
    iou_tolerance = max(scale * AVERAGE_IOU_TOLERANCE, 1 / max(report.tp + report.fp, 1))
    average_iou = counts.average_iou or 0.0
    metrics = [
        MetricPair("TP", report.tp, counts.tp, scale * COUNT_TOLERANCE),
        MetricPair("FP", report.fp, counts.fp, scale * COUNT_TOLERANCE),
        MetricPair("average IoU", report.average_iou, average_iou, iou_tolerance, ".2%"),
    ]
    if report.fork == "hank":  # its counts depend on an unstable sort
        return [replace(metric, tolerance=None) for metric in metrics]
    return metrics
