import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkmap import Detections, Truth, evaluate
from darkmap.auditing.geometry import compute_ious, find_earlier_overlaps
from darkmap.auditing.label_errors import ERROR_KINDS, find_class_swaps, find_label_errors

OBJECTS = [[10, 10, 50, 50], [100, 10, 140, 50], [200, 10, 240, 50]]


def list_errors(
    boxes, class_ids, detected=OBJECTS, detected_class_ids=(0, 0, 0), score=0.9, **flags
):
    """Return (kind, detection row, label row) for each error in one image."""
    truth = Truth([0] * len(boxes), class_ids, boxes, **flags)
    scores = np.broadcast_to(score, len(detected))
    errors = find_label_errors(
        truth, Detections([0] * len(detected), detected_class_ids, detected, scores)
    )
    kinds = [ERROR_KINDS[kind] for kind in errors.kind]
    return list(zip(kinds, errors.detection_row, errors.label_row, strict=True))


@pytest.mark.parametrize("score", [0.9, 90, [1.001, 0.9, 0.9], [0.9, 1.2, 0.9], [4, -1, 3]])
def test_each_kind_identifies_its_label_and_detection(score):
    assert list_errors(OBJECTS, [0, 0, 0], score=score) == []
    assert list_errors(OBJECTS[:2], [0, 0], score=score) == [("missing_label", 2, -1)]
    assert list_errors(OBJECTS, [0, 1, 0], score=score) == [("wrong_class", 1, 1)]
    shifted = [[30, 10, 70, 50], *OBJECTS[1:]]
    assert list_errors(shifted, [0, 0, 0], score=score) == [("poor_box", 0, 0)]


@pytest.mark.parametrize("outlier", [1.001, -0.001])
def test_one_score_out_of_range_does_not_rescale_the_others(outlier):
    truth = Truth([0, 0], [0, 0], OBJECTS[:2])
    actual, expected = (
        find_label_errors(truth, Detections([0] * 3, [0] * 3, OBJECTS, [score, 0.9, 0.9]))
        for score in (outlier, np.clip(outlier, 0, 1))
    )
    assert actual.certainty.tolist() == expected.certainty.tolist() != []


def test_object_detected_as_two_classes_is_one_error():
    assert len(list_errors([], [], [OBJECTS[0]] * 2, [0, 1])) == 1
    assert len(list_errors(OBJECTS[:1], [2], [OBJECTS[0]] * 2, [0, 1])) == 1
    assert list_errors(OBJECTS[:1], [0], [OBJECTS[0]] * 2, [0, 1]) == []


def test_crowd_and_difficult_labels_give_no_errors():
    assert list_errors([[0, 0, 300, 300]], [0], crowd=[True]) == []
    assert list_errors(OBJECTS, [0, 1, 0], difficult=[False, True, True]) == []


def test_no_detections_give_no_errors():
    assert list_errors(OBJECTS, [0, 0, 0], [], []) == []


@pytest.mark.parametrize(
    ("detected_ids", "expected"), [([1, 0, 2], [(0, 1, 8, 8)]), ([1, 1, 2], []), ([0, 1, 2], [])]
)
def test_class_swap_needs_both_directions(detected_ids, expected):
    images = np.repeat(np.arange(4), 3)
    truth = Truth(images, [0, 1, 2] * 4, OBJECTS * 4)
    detections = Detections(images, detected_ids * 4, OBJECTS * 4, [0.9] * 12)
    assert find_class_swaps(truth, detections) == expected


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 6), st.integers(0, 6))))
def test_earlier_overlaps_agree_with_all_pairs(rows):
    groups, x, y = np.reshape(rows, (-1, 3)).astype(int).T
    corners = np.stack([x, y, x + 20, y + 20], axis=1).astype(float)
    for row, earlier_row in enumerate(find_earlier_overlaps(corners, groups, 0.8)):
        overlaps = (compute_ious(corners[:row], corners[row]) >= 0.8) & (
            groups[:row] == groups[row]
        )
        assert overlaps[earlier_row] if earlier_row >= 0 else not overlaps.any()


@pytest.mark.inference
@pytest.mark.parametrize(("model", "min_ap"), [("nano-voc", 0.8), ("fastest-xl-coco", 0.5)])
def test_planted_errors_rank_first_and_dominate_the_default_list(
    corpus, monkeypatch, model, min_ap
):
    directory = Path(__file__).parents[2] / "benchmarks"
    monkeypatch.syspath_prepend(directory)
    benchmark = runpy.run_path(directory / "auditing.py")
    files = (corpus / "models" / f"{model}.{suffix}" for suffix in ("cfg", "weights"))
    result = evaluate(corpus / benchmark["DATASET_BY_MODEL"][model] / "obj.data", *files)
    trials = [benchmark["run_trial"](result, seed, (0.3, 0.3, 1)) for seed in range(10)]
    assert np.mean([trial.average_precision for trial in trials]) >= min_ap
    assert np.mean([trial.precision for trial in trials]) >= 0.5
