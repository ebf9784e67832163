import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import reference
from support.alignment import raises_kind

from darkmap import Detections, Result, Truth
from darkmap.scoring import get_protocol, matching

BOX = [0.25, 0.25, 0.25, 0.25]
DISJOINT_BOX = [0.75, 0.75, 0.25, 0.25]


def score_image(truth_rows, detection_rows, *, difficult=None, names=(), **options):
    """Score one image from rows of (class, box) and of (class, box, score)."""
    truth = Truth(
        [0] * len(truth_rows),
        [row[0] for row in truth_rows],
        [row[1] for row in truth_rows],
        box_format="yolo",
        difficult=difficult,
        class_names=names,
    )
    columns = ([row[i] for row in detection_rows] for i in range(3))
    detections = Detections([0] * len(detection_rows), *columns, box_format="yolo")
    return Result.from_boxes(truth, detections, get_protocol("darknet", **options))


def test_one_perfect_detection():
    result = score_image([(0, BOX)], [(0, BOX, 0.9)])
    assert (result.map, result.tp, result.fp, result.fn, result.average_iou) == (1, 1, 0, 0, 1)


def test_earlier_low_score_duplicate_affects_only_darknet_counts():
    result = score_image([(0, BOX)], [(0, BOX, 0.1), (0, BOX, 0.9)])
    assert result.map == 1
    assert (result.darknet.tp, result.darknet.fp) == (0, 1)
    assert (result.tp, result.fp) == (1, 0)


def test_detection_of_a_matched_object_does_not_try_the_next():
    adjacent_box = [0.26, 0.25, 0.25, 0.25]
    result = score_image([(0, BOX), (0, adjacent_box)], [(0, BOX, 0.9), (0, BOX, 0.8)])
    assert (result.map, result.tp, result.fp, result.fn) == (0.5, 1, 1, 1)


def test_iou_and_score_must_be_strictly_above_their_thresholds():
    assert score_image([(0, BOX)], [(0, [0.25, 0.25, 0.25, 0.125], 0.9)]).map == 0
    result = score_image([(0, BOX)], [(0, BOX, 0.25)])
    assert (result.map, result.tp, result.precision) == (1, 0, None)


def test_class_without_objects_lowers_the_mean():
    result = score_image([(0, BOX)], [(0, BOX, 0.9)], names=["here", "absent"])
    assert (result.map, result.map_present, result["absent"].ap) == (0.5, 1, 0)


def test_detection_of_a_difficult_object_is_ignored_except_in_darknet_counts():
    detection_rows = [(0, DISJOINT_BOX, 0.9), (0, BOX, 0.8)]
    result = score_image([(0, BOX), (0, DISJOINT_BOX)], detection_rows, difficult=[False, True])
    assert (result.map, result[0].detections, result[0].truths) == (1, 1, 1)
    assert (result.darknet.fp, result.fp) == (1, 0)


def test_recall_of_three_tenths_rounds_below_the_fourth_recall_level():
    truth_rows = [(0, [i / 10, 0.5, 0.05, 0.05]) for i in range(10)]
    result = score_image(truth_rows, [(*truth, 0.9) for truth in truth_rows[:3]], points=11)
    assert result.map == pytest.approx(3 / 11)


def test_average_iou_counts_an_fp_as_zero():
    result = score_image([(0, BOX)], [(0, [0.25, 0.25, 0.25, 0.2], 0.9), (0, DISJOINT_BOX, 0.8)])
    assert (result.average_iou, result.hit_iou) == pytest.approx((0.4, 0.8))


def test_empty_detections_score_zero():
    result = score_image([(0, BOX)], [])
    assert (result.map, result.fn, result.best_threshold) == (0, 1, None)


def test_curve_has_a_point_for_each_rank():
    detection_rows = [(0, BOX, 0.5), (0, BOX, 0.9), (0, DISJOINT_BOX, 0.3)]
    curve = score_image([(0, BOX), (0, DISJOINT_BOX)], detection_rows).curve(0)
    assert np.array(curve) == pytest.approx(
        np.array([[0.9, 0.5, 0.3], [1, 0.5, 2 / 3], [0.5, 0.5, 1]])
    )


@pytest.mark.parametrize(
    "options", [{"points": 1}, {"points": -1}, {"thresh": 25}, {"iou_thresh": float("nan")}]
)
def test_invalid_settings_are_rejected(options):
    with raises_kind("invalid_option", next(iter(options))):
        get_protocol("darknet", **options)


def test_numpy_settings_are_json_serializable():
    result = score_image([(0, BOX)], [], points=np.int64(11), use_difficult=np.True_)
    settings = json.loads(json.dumps(result.to_dict()))["settings"]
    assert (settings["points"], settings["use_difficult"]) == (11, True)


def make_tied_boxes(seed, truth_count=12, detection_count=80, class_count=3):
    """Return boxes on a coarse grid, so that IoUs and scores are often equal."""
    rng = np.random.default_rng(seed)

    def make_columns(count):
        boxes = np.float32(rng.integers((4, 4, 4, 4), (7, 7, 9, 9), (count, 4)) / 10)
        return np.sort(rng.integers(0, 3, count)), rng.integers(0, class_count, count), boxes

    names, difficult = [f"c{i}" for i in range(class_count)], rng.random(truth_count) < 0.2
    truth = Truth(
        *make_columns(truth_count), box_format="yolo", difficult=difficult, class_names=names
    )
    score = np.float32(rng.integers(1, 20, detection_count) / 20)
    return truth, Detections(*make_columns(detection_count), score, box_format="yolo")


@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    st.integers(0, 15),
    st.integers(0, 200),
    st.sampled_from([0, 0.3, 0.5, 0.75]),
    st.sampled_from([0, 0.25, 0.6]),
    st.sampled_from([0, 2, 11, 101]),
)
def test_darknet_protocol_equals_the_reference(
    seed, truth_count, detection_count, iou_thresh, thresh, points
):
    truth, detections = make_tied_boxes(seed, truth_count, detection_count)
    options = {"iou_thresh": iou_thresh, "thresh": thresh, "points": points}
    result = Result.from_boxes(truth, detections, get_protocol("darknet", **options))
    ap, tp, fp, iou_sum, count = reference.compute_darknet_map(truth, detections, 3, **options)
    assert [row.ap for row in result.classes] == pytest.approx(ap, abs=1e-12)
    assert [row.darknet.tp for row in result.classes] == tp
    assert [row.darknet.fp for row in result.classes] == fp
    assert result.darknet.iou_sum == pytest.approx(iou_sum, rel=1e-6)
    assert sum(row.detections for row in result.classes) == count


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_best_threshold_maximizes_f1(seed):
    truth, detections = make_tied_boxes(seed)

    def compute_f1(thresh):
        return Result.from_boxes(truth, detections, get_protocol("darknet", thresh=thresh)).f1

    best = Result.from_boxes(truth, detections, get_protocol("darknet")).best_threshold
    assert compute_f1(best.thresh) == best.f1 == max(compute_f1(step / 20) for step in range(20))


@given(st.integers(0, 2**32), st.integers(0, 6000), st.sampled_from([np.float32, np.float64]))
def test_ranking_is_by_class_then_score_then_image_then_row(seed, count, dtype):
    rng = np.random.default_rng(seed)
    score_values = np.r_[0.0, -0.0, rng.normal(0, 1, 50) * 10.0 ** rng.integers(-30, 30, 50)]
    score_values = np.r_[score_values, rng.random(2000), 1 + np.arange(300) * 2.0**-52].astype(
        dtype
    )
    image, class_id = rng.integers(0, 9, count), rng.integers(0, 2, count)
    detections = Detections(image, class_id, np.zeros((count, 4)), rng.choice(score_values, count))
    ranking = matching.rank_detections(Truth([], [], []), detections, 2)
    assert np.array_equal(ranking.order, np.lexsort((image, -detections.score, class_id)))


def test_thread_count_does_not_change_the_result(monkeypatch):
    truth, detections = make_tied_boxes(1, truth_count=300, detection_count=3000, class_count=7)
    single_threaded = Result.from_boxes(truth, detections, get_protocol("darknet")).to_dict()
    monkeypatch.setattr(matching, "_DETECTIONS_PER_THREAD", 100)
    monkeypatch.setattr(matching, "get_usable_core_count", lambda: 16)
    assert (
        Result.from_boxes(truth, detections, get_protocol("darknet")).to_dict() == single_threaded
    )
