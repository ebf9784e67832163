from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkmap import DarkmapError, Detections, Result, Truth
from darkmap.checking.agreement import compare_report
from darkmap.checking.log import ClassMetrics, DarknetReport
from darkmap.scoring import get_protocol

CLASS_COUNT = 80


@pytest.fixture(scope="module")
def result():
    """Each class has thirty objects, of which twenty are detected."""
    image, class_id = np.divmod(np.arange(30 * CLASS_COUNT), CLASS_COUNT)
    truth = Truth(image, class_id, np.tile([0, 0, 9, 9], (len(image), 1)))
    detected_objects = truth[image < 20]
    detections = Detections(
        detected_objects.image,
        detected_objects.class_id,
        detected_objects.boxes,
        np.ones(len(detected_objects)),
    )
    return Result.from_boxes(truth, detections, get_protocol("darknet"))


REPORT = DarknetReport(
    *("alexeyab", 0.25, 0.5, 0, 1600, 2400, 0.666667, 1600, 0, 800, 1.0),
    classes=(ClassMetrics(0.6667, 20, 0),) * CLASS_COUNT,
)


def shift_aps(ap_deltas, **fields):
    rows = (replace(row, ap=row.ap + ap_deltas.get(i, 0)) for i, row in enumerate(REPORT.classes))
    return replace(REPORT, classes=tuple(rows), **fields)


def get_difference_names(report, result, *tolerance):
    return [metric.name for metric in compare_report(report, result, *tolerance).differences]


@pytest.mark.parametrize(
    ("field", "name", "accepted_value", "rejected_value"),
    [
        ("truth_count", "truths", 2400, 2401),
        ("detection_count", "detections", 1602, 1603),
        ("map", "mAP", 0.666766, 0.666768),
        ("tp", "TP", 1599, 1598),
        ("fp", "FP", 1, 2),
        ("average_iou", "average IoU", 0.999, 0.9989),
    ],
)
def test_each_metric_has_its_tolerance(result, field, name, accepted_value, rejected_value):
    assert get_difference_names(replace(REPORT, **{field: accepted_value}), result) == []
    assert get_difference_names(replace(REPORT, **{field: rejected_value}), result) == [name]


@given(st.integers(0, CLASS_COUNT - 1), st.integers(6, 3000), st.sampled_from([-1e-4, 1e-4]))
def test_ap_change_without_map_change_is_a_difference(result, class_id, steps, step):
    assert get_difference_names(shift_aps({class_id: steps * step}), result) == [str(class_id)]


def test_only_one_class_may_exceed_its_tolerance(result):
    assert get_difference_names(shift_aps({3: 0.004}, map=0.666717), result) == []
    assert get_difference_names(shift_aps({3: 0.002, 4: 0.002}, map=0.666717), result) == ["3", "4"]


def test_hank_counts_are_not_compared(result):
    assert get_difference_names(replace(REPORT, fork="hank", tp=1500, fp=100), result) == []


def test_tolerance_scales_all_but_the_truth_count(result):
    report = shift_aps({0: 0.04, 1: 0.04}, map=0.675, tp=1550, truth_count=2401)
    assert get_difference_names(report, result, 0.01) == ["truths"]
    with pytest.raises(DarkmapError) as exc_info:
        compare_report(report, result, 5)
    assert exc_info.value.kind == "invalid_option"
