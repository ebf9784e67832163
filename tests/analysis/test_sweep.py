from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.error_cases import make_crowded_boxes, make_square, score_boxes

from darkmap import Result
from darkmap.analysis.sweep import sweep_thresholds
from darkmap.scoring import PROTOCOLS, get_protocol


def sum_counts(sweep, name, step):
    totals = Counter()
    for class_id, detail, start, end, count in sweep.count_rows[name].tolist():
        if start <= step < end:
            totals[class_id, detail] += count
    return totals


@settings(max_examples=40)
@given(st.integers(0, 1000), st.sampled_from(list(PROTOCOLS)), st.floats(0, 1), st.data())
def test_each_step_equals_rescoring_at_its_threshold(seed, protocol, thresh, data):
    result = Result.from_boxes(*make_crowded_boxes(seed), get_protocol(protocol, thresh=thresh))
    sweep = sweep_thresholds(result, result.mistakes)
    thresholds = [*sweep.thresholds.tolist(), thresh]
    for step in (
        sweep.run_step,
        thresholds.index(thresh),
        data.draw(st.integers(0, len(sweep.thresholds) - 1)),
    ):
        rescored = result.rescore(replace(result.protocol, thresh=thresholds[step]))
        fp, fn, confusion = rescored.mistakes.fp, rescored.mistakes.fn, rescored.confusion
        assert sum_counts(sweep, "tp", step) == Counter({(r.id, 0): r.tp for r in rescored.classes})
        for name, boxes, all_boxes in (("fp", fp, rescored.detections), ("fn", fn, rescored.truth)):
            pairs = zip(all_boxes.class_id[boxes.row], boxes.kind, strict=True)
            assert sum_counts(sweep, name, step) == Counter(pairs)
        cells = np.column_stack([confusion.truth_index, confusion.detected_index, confusion.count])
        expected = {(row, column): n for row, column, n in cells[confusion.is_misclassification]}
        assert sum_counts(sweep, "misclassifications", step) == expected


def test_misclassification_moves_to_a_closer_object_when_it_becomes_an_fn():
    objects = [(0, 0, make_square(0, 20)), (0, 1, make_square(0))]
    detections = [(0, 2, make_square(0), 0.9), (0, 1, make_square(0), 0.4)]
    result = score_boxes(objects, detections, names=["cat", "dog", "fox"])
    assert sweep_thresholds(result, result.mistakes).misclassifications.tolist() == [
        [0, 0, 0, 41],
        [0, 0, 102, 103],
        [1, 0, 41, 91],
    ]


@pytest.mark.parametrize(("score", "max_threshold"), [(0.5, 1), (87.0, 87)])
def test_thresholds_are_rounded_and_span_the_scores(score, max_threshold):
    result = score_boxes([], [(0, 0, make_square(0), score)])
    thresholds = set(sweep_thresholds(result, result.mistakes).thresholds.tolist())
    assert thresholds == {float(f"{max_threshold * i / 100:.2f}") for i in range(101)} | {0.25}
