"""The NMS kernel, against a direct transcription of Darknet's algorithm."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import reference

from darkmap import Detections
from darkmap.inference.nms import apply_nms, suppress_detections
from darkmap.models.postprocessing import Candidates, Postprocessing

NMS_KINDS = [("iou", None), ("greedynms", 0.6), ("diounms", 1.0)]


def run_nms(boxes, scores, **settings):
    """Return the (class, box, score) of each remaining detection."""
    candidates = Candidates(np.float32(boxes).reshape(-1, 4), np.array(scores, np.float32))
    columns = apply_nms(candidates, Postprocessing(**settings))
    return list(zip(*(column.tolist() for column in columns), strict=True))


@settings(max_examples=40)
@given(
    st.integers(0, 2**32),
    st.integers(0, 70),
    st.integers(1, 4),
    st.sampled_from(NMS_KINDS),
    st.sampled_from([(0.3, 0.7), (-0.3, 1.3), (0.5, 0.5), (1.1, 1.4)]),
)
def test_nms_equals_the_reference_in_content_and_order(
    seed, box_count, class_count, nms_kind, center_range
):
    rng = np.random.default_rng(seed)
    centers = rng.uniform(*center_range, (box_count, 2))
    boxes = np.float32(np.c_[centers, rng.uniform(0.05, 0.6, (box_count, 2))])
    scores = np.float32(rng.integers(0, 6, (class_count, box_count)) / 8)  # many ties and zeros
    actual = run_nms(boxes, scores, nms_kind=nms_kind[0], beta_nms=1.0)
    assert actual == reference.apply_nms(boxes, scores, nms_kind[1])


@pytest.mark.parametrize("threshold", [0.01, 0.2, 0.45, 0.8])
def test_dense_scene_equals_exhaustive_greedy_nms(threshold):
    rng = np.random.default_rng(0)
    boxes = np.float32(np.c_[rng.random((1500, 2)), 10 ** rng.uniform(-1.7, -0.7, (1500, 2))])
    scores = np.float32(1 - np.arange(1500) / 2000)
    starts, ends = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2
    areas, is_kept = boxes[:, 2:].prod(axis=1), np.ones(1500, bool)
    for index in range(1500):
        if is_kept[index]:
            sides = np.minimum(ends, ends[index]) - np.maximum(starts, starts[index])
            overlap = sides.clip(0).prod(axis=1)
            iou = overlap / (areas + areas[index] - overlap)
            is_kept[index + 1 :] &= iou[index + 1 :] <= threshold
    actual = [score for _, _, score in run_nms(boxes, [scores], nms_threshold=threshold)]
    assert actual == scores[is_kept].tolist()
    assert len(actual) < 1500


def test_suppressed_box_suppresses_nothing():
    chain = [[0.5, 0.5, 0.5, 0.5], [0.625, 0.5, 0.5, 0.5], [0.75, 0.5, 0.5, 0.5]]
    assert run_nms(chain, [[0.75, 0.5, 0.25]]) == [(0, chain[0], 0.75), (0, chain[2], 0.25)]


def test_larger_box_with_a_distant_center_is_suppressed():
    small, large = [0.5, 0.25, 0.5, 0.25], [0.5, 0.125 + 0.55 / 2, 0.5, 0.55]  # IoU 0.4545
    assert len(run_nms([small, large], [[0.75, 0.5]])) == 1


def test_boxes_of_infinite_size_remain_and_become_finite():
    detections = run_nms([[0.5, 0.5, np.inf, 1]] * 2, [[0.75, 0.5]])
    assert len(detections) == 2
    assert np.isfinite([box for _, box, _ in detections]).all()


@pytest.mark.parametrize("settings", [{"nms_threshold": 1}, {"nms_kind": "none"}])
def test_disabled_nms_keeps_identical_boxes(settings):
    """Rounding gives about half of these pairs an IoU above 1."""
    boxes = np.random.default_rng(0).random((50, 4)).repeat(2, axis=0)
    assert len(run_nms(boxes, np.ones((1, 100)), **settings)) == 100


def test_nms_leaves_the_candidates_unchanged():
    candidates = Candidates(np.full((3, 4), 0.5, np.float32), np.ones((1, 3), np.float32))
    assert len(apply_nms(candidates, Postprocessing()).score) == 1
    assert candidates.scores.all()


def test_repeated_nms_compares_only_one_image_and_class():
    image, class_id, score = [5, 2, 5, 5, 2], [7, 7, 7, 3, 7], [0.5, 0.25, 0.75, 0.125, 0.375]
    detections = Detections(image, class_id, np.full((5, 4), 0.5), score, box_format="yolo")
    actual = suppress_detections(detections, Postprocessing())
    rows = zip(actual.image, actual.class_id, actual.score, strict=True)
    assert sorted(rows) == [(2, 7, 0.375), (5, 3, 0.125), (5, 7, 0.75)]
    assert len(suppress_detections(detections[:0], Postprocessing())) == 0
