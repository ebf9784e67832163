from contextlib import chdir
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.error_cases import (
    make_all_error_kinds,
    make_crowded_boxes,
    make_square,
    score_boxes,
)

import darkmap
from darkmap import Result
from darkmap.analysis.error_analysis import ErrorKind
from darkmap.scoring import PROTOCOLS, get_protocol


@st.composite
def generate_results(draw):
    object_count, detection_count = draw(st.sampled_from([(12, 50), (30, 8), (0, 5), (5, 0)]))
    boxes = make_crowded_boxes(
        draw(st.integers(0, 10_000)), object_count=object_count, detection_count=detection_count
    )
    protocol = get_protocol(
        draw(st.sampled_from(list(PROTOCOLS))),
        iou_thresh=draw(st.sampled_from([0.5, 0, 0.05, 0.6, 1])),
        thresh=draw(st.sampled_from([0.25, 0, 0.1, 1])),
    )
    return Result.from_boxes(*boxes, protocol, classes=draw(st.sampled_from([None, [0, 2]])))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_error_kind_is_classified(protocol):
    errors = make_all_error_kinds(protocol).mistakes
    fp, fn = errors.fp, errors.fn
    assert list(zip(fp.row, fp.kind, fp.counterpart_row, strict=True)) == [
        (1, ErrorKind.WRONG_CLASS, 1),
        (2, ErrorKind.POOR_BOX, 2),
        (5, ErrorKind.BACKGROUND, -1),
        (3, ErrorKind.BOTH, 3),
        (4, ErrorKind.DUPLICATE, 0),
    ]
    assert list(zip(fn.row, fn.kind, fn.counterpart_row, strict=True)) == [
        (1, ErrorKind.WRONG_CLASS, 1),
        (2, ErrorKind.POOR_BOX, 2),
        (3, ErrorKind.MISSED, -1),
        (4, ErrorKind.LOW_SCORE, 6),
    ]
    assert errors.by_image.tolist() == [[1, 3, 2], [0, 2, 2]]


def test_gains_match_a_worked_example():
    # The cat's 3 objects are found at ranks 4 and 7, and the dog's 2 are not found.
    result = make_all_error_kinds()
    corrected_map = {
        ErrorKind.WRONG_CLASS: ((1 / 3 + 2 / 6) / 3 + 1 / 2) / 2,
        ErrorKind.POOR_BOX: (1 / 2 + 2 / 4 + 3 / 7) / 3 / 2,
        ErrorKind.BOTH: (2 / 6 + 2 / 6) / 3 / 2,
        ErrorKind.DUPLICATE: (2 / 6 + 2 / 6) / 3 / 2,
        ErrorKind.BACKGROUND: (1 / 3 + 2 / 6) / 3 / 2,
    }
    assert result.map == pytest.approx((2 / 7 + 2 / 7) / 3 / 2)
    for kind, expected in corrected_map.items():
        assert result.map + result.mistakes.costs[kind].gain == pytest.approx(expected), kind


def test_missed_object_is_corrected_by_removal():
    result = score_boxes(
        [(0, 0, make_square(0)), (0, 0, make_square(1))], [(0, 0, make_square(0), 0.9)], names=["a"]
    )
    assert (result.map, result.mistakes.costs[ErrorKind.MISSED].gain) == (0.5, 0.5)


def test_difficult_object_is_neither_missed_nor_misclassified():
    result = score_boxes([(0, 0, make_square(0))], [(0, 1, make_square(0), 0.9)], difficult=[True])
    assert result.mistakes.fp.kind.tolist() == [ErrorKind.BACKGROUND]
    assert result.confusion.matrix.tolist() == [[0, 0, 0], [0, 0, 0], [0, 1, 0]]


@given(generate_results())
def test_kind_and_image_counts_sum_to_the_totals(result):
    errors = result.mistakes
    assert errors.by_image.sum(axis=0).tolist() == [result.tp, result.fp, result.fn]
    assert sum(cost.fp for cost in errors.costs) == result.fp
    assert sum(cost.fn for cost in errors.costs) == result.fn
    assert all(0 <= cost.gain <= 1 - result.pr_curves.map + 1e-9 for cost in errors.costs)


@given(generate_results())
def test_background_gain_equals_rescoring_without_those_detections(result):
    unthresholded = Result.from_boxes(
        result.truth, result.detections, replace(result.protocol, thresh=0)
    )
    fp = unthresholded.mistakes.fp
    retained = np.delete(np.arange(len(result.detections)), fp.row[fp.kind == ErrorKind.BACKGROUND])
    classes = [row.id for row in result.classes]
    rescored = Result.from_boxes(
        result.truth, result.detections[retained], result.protocol, classes=classes
    )
    gain = result.mistakes.costs[ErrorKind.BACKGROUND].gain
    assert result.pr_curves.map + gain == pytest.approx(rescored.pr_curves.map)


def test_confusion_matches_a_worked_example():
    confusion = make_all_error_kinds().confusion
    assert confusion.matrix.tolist() == [[1, 0, 2], [1, 0, 1], [4, 0, 0]]
    assert confusion.build_submatrix(np.array([1])).tolist() == [[0, 1, 1], [0, 1, 2], [0, 4, 0]]


def test_fn_is_paired_only_with_the_highest_scoring_fp():
    detections = [(0, 1, make_square(0), 0.5), (0, 2, make_square(0, 5), 0.9)]
    matrix = score_boxes([(0, 0, make_square(0))], detections, names="abc").confusion.matrix
    assert np.argwhere(matrix).tolist() == [[0, 2], [3, 1]]


@given(generate_results())
def test_matrix_sums_to_the_class_counts(result):
    matrix = result.confusion.matrix
    assert matrix[-1, -1] == 0
    for index, row in enumerate(result.classes):
        tp = matrix[index, index]
        assert (tp, matrix[:, index].sum() - tp, matrix[index].sum() - tp) == (
            row.tp,
            row.fp,
            row.fn,
        )


@given(generate_results())
def test_simplified_curve_keeps_every_vertex(result):
    for row in result.classes:
        curve = result.curve(row.id)
        simplified = curve.simplify()
        assert len(simplified.score) <= 2 * row.truths + 2
        assert set(simplified.recall) == set(curve.recall)
        for recall in set(curve.recall):
            original, retained = (c.precision[c.recall == recall] for c in (curve, simplified))
            assert (retained[0], retained[-1]) == (original[0], original[-1])


@pytest.mark.inference
def test_error_costs_agree_with_tidecv_on_coco206(corpus):
    with chdir(corpus / "coco206"):
        model = "../models/fastest-coco"
        result = darkmap.evaluate("obj.data", f"{model}.cfg", f"{model}.weights")
    # From tidecv 1.0.1, with max_dets above any image's count. It matches as COCO does.
    counts, gains = [4053, 7135, 11725, 653, 19241, 240], [5.062, 8.35, 1.179, 0.333, 2.337, 2.623]
    tide_protocol = replace(result.protocol, points=101, second_choice=True)
    costs = Result.from_boxes(result.truth, result.detections, tide_protocol).mistakes.costs[:6]
    assert [cost.count for cost in costs] == pytest.approx(
        counts, abs=2
    )  # rounding differs by engine
    assert [100 * cost.gain for cost in costs] == pytest.approx(gains, abs=0.01)
