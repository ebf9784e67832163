import pytest

import darkmap
from darkmap import DarkmapError
from darkmap.gates import Gate, find_drop_failures, find_minimum_failures, parse_gates

BOXES = [[20 * index, 0, 20 * index + 10, 10] for index in range(22)]
CLASS_IDS = [0] * 10 + [1] * 10 + [2] * 2


def score_rows(rows, score=0.9):
    """Score exact detections of the objects at `rows`: ten cats, ten dogs and two birds."""
    truth = darkmap.Truth([0] * 22, CLASS_IDS, BOXES, class_names=["cat", "dog", "bird"])
    detections = darkmap.Detections(
        [0] * len(rows), [CLASS_IDS[i] for i in rows], [BOXES[i] for i in rows], [score] * len(rows)
    )
    return darkmap.score(truth, detections)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["0.85"], [Gate("map", 0.85)]),
        ([".5", "map=0.5", "Recall = 1"], [Gate("map", 0.5), Gate("recall", 1)]),
        (["f1=0.7,map-50-95=0"], [Gate("f1", 0.7), Gate("map_50_95", 0)]),
    ],
)
def test_gates_are_parsed(values, expected):
    assert parse_gates(values, "--fail-under") == expected


@pytest.mark.parametrize(
    "value", ["85", "85%", "0,85", "recall=0,5", "nan", "", "f1=", "recal=0.5"]
)
def test_invalid_gate_is_rejected(value):
    with pytest.raises(DarkmapError) as raised:
        parse_gates([value], "--fail-under")
    assert raised.value.kind == "invalid_option"


def test_two_limits_for_one_metric_are_rejected():
    with pytest.raises(DarkmapError) as raised:
        parse_gates(["0.5", "map=0.6"], "--fail-under")
    assert raised.value.kind == "conflicting_options"


def test_class_gate_tests_only_classes_with_enough_objects():
    failures = find_minimum_failures(score_rows(range(15)), [Gate("class_ap", 0.6)])
    assert list(failures) == ["AP of dog is 0.500000, under --fail-under class_ap=0.6"]


def test_class_gate_that_cannot_be_tested_is_an_error():
    result = darkmap.score({"boxes": BOXES[:1]}, {"boxes": BOXES[:1], "score": [0.9]})
    with pytest.raises(DarkmapError) as raised:
        list(find_minimum_failures(result, [Gate("class_ap", 0.5)]))
    assert raised.value.kind == "inapplicable_option"


def test_undefined_precision_fails_its_gate():
    result = score_rows(range(22), score=0.1)
    assert result.precision is None
    assert len(list(find_minimum_failures(result, [Gate("map", 1), Gate("precision", 0.1)]))) == 1


def test_drop_is_tested_for_each_metric():
    gates = [Gate("class_ap", 0.1), Gate("precision", 0), Gate("recall", 0.1)]
    baseline, candidate = score_rows(range(22)), score_rows(range(1, 18))
    titles = [
        failure.split(" drops")[0] for failure in find_drop_failures(baseline, candidate, gates)
    ]
    assert titles == ["AP of dog", "recall"]
    assert list(find_drop_failures(candidate, baseline, gates)) == []


def test_empty_metric_name_is_rejected():
    with pytest.raises(DarkmapError, match="unknown metric"):
        parse_gates(["=0.5"], "--fail-under")
