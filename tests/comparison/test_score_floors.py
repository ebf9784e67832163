from copy import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.simulation import simulate_detections

import darkmap
from darkmap.comparison.gates import find_gate_failures
from darkmap.gates import Gate

TRUTH, (DETECTIONS, EQUAL, WORSE_DETECTIONS) = simulate_detections(0, 300, 3, [1.5, 1.5, 0.3])


def compare_detections(*detections):
    return darkmap.compare(*(darkmap.score(TRUTH, boxes) for boxes in detections))


def truncate(detections, min_score):
    return detections[detections.score > min_score]


@settings(max_examples=30)
@given(st.floats(0, 0.75), st.floats(0, 0.75), st.sampled_from([3, 5, 12]))
def test_one_model_at_two_floors_is_never_different(floor_a, floor_b, decimals):
    b = truncate(DETECTIONS, floor_b)
    comparison = compare_detections(
        truncate(DETECTIONS, floor_a), replace(b, score=b.score.round(decimals))
    )
    assert abs(comparison.difference.map) < 0.002
    assert decimals == 3 or comparison.verdict == "unclear"


def test_summary_and_json_state_the_common_floor():
    comparison = compare_detections(DETECTIONS, truncate(DETECTIONS, 0.6))
    score_floors = comparison.to_dict()["deciding_floors"]
    assert score_floors == {
        "a": DETECTIONS.score.min(),
        "b": pytest.approx(0.6, abs=0.005),
        "gap": 0,
    }
    assert comparison.a.map == comparison.b.map < comparison.untruncated.a.map
    assert "score floors differ" in str(comparison)


def test_equal_model_with_a_higher_floor_is_not_worse():
    comparison = compare_detections(DETECTIONS, truncate(EQUAL, 0.6))
    assert (comparison.untruncated.verdict, comparison.verdict) == ("worse", "unclear")


def test_floor_that_decides_nothing_is_not_applied():
    comparison = compare_detections(DETECTIONS, truncate(WORSE_DETECTIONS, 0.1))
    assert (comparison.deciding_floors, comparison.verdict) == (None, "worse")


@pytest.mark.parametrize("recalibrate", [np.sqrt, np.square, lambda score: 0.5 + score / 2])
def test_recalibrated_scores_are_not_a_floor(recalibrate):
    comparison = compare_detections(
        DETECTIONS, replace(DETECTIONS, score=recalibrate(DETECTIONS.score))
    )
    assert (comparison.deciding_floors, comparison.difference.map) == (None, 0)


def test_constant_scores_are_not_a_floor():
    perfect = darkmap.Detections(TRUTH.image, TRUTH.class_id, TRUTH.boxes, np.full(len(TRUTH), 0.8))
    assert compare_detections(DETECTIONS, perfect).deciding_floors is None


def test_floor_that_removes_most_of_the_map_is_an_error():
    with pytest.raises(darkmap.DarkmapError) as exc_info:
        compare_detections(DETECTIONS, truncate(DETECTIONS, 0.95))
    assert exc_info.value.kind == "score_floor_mismatch"


def test_recall_gate_tests_the_untruncated_detections():
    comparisons = [compare_detections(DETECTIONS, truncate(DETECTIONS, 0.6))]
    assert not list(find_gate_failures(comparisons, [Gate("map", 0), Gate("class_ap", 0)]))
    assert len(list(find_gate_failures(comparisons, [Gate("recall", 0.05)]))) == 1
