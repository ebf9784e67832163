"""Decoding of each ONNX output layout."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkmap.models.onnx import layouts
from darkmap.models.onnx.layouts import DecodingContext
from darkmap.models.postprocessing import Postprocessing
from darkmap.models.shapes import Size

CONTEXT = DecodingContext(Size(64, 32), class_count=3, min_score=0.2)
PIXELS_PER_UNIT = [64, 32, 64, 32]


def encode_outputs(layout_name, boxes, class_id, score):
    """Express normalized cxcywh `boxes`, each with one class, in the layout `layout_name`."""
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    scores = np.eye(3)[class_id] * score[:, None]
    objectness = np.sqrt(score)[:, None]
    outputs = {
        "CONFS_AND_BOXES": [scores, corners[:, None]],
        "ULTRALYTICS": [np.hstack([boxes * PIXELS_PER_UNIT, scores]).T],
        "YOLOV5": [np.hstack([boxes * PIXELS_PER_UNIT, objectness, scores / objectness])],
        "END_TO_END": [np.column_stack([corners * PIXELS_PER_UNIT, score, class_id])],
        "RT_DETR": [np.column_stack([boxes, score, class_id])],
    }
    return [output.astype(np.float32) for output in outputs[layout_name]]


parametrize_layouts = pytest.mark.parametrize(
    "layout_name", ["CONFS_AND_BOXES", "ULTRALYTICS", "YOLOV5", "END_TO_END", "RT_DETR"]
)


@parametrize_layouts
@given(seed=st.integers(0, 2**32), box_count=st.integers(0, 20))
def test_decoding_inverts_encoding(layout_name, seed, box_count):
    generator, layout = np.random.default_rng(seed), getattr(layouts, layout_name)
    boxes, class_id = generator.random((box_count, 4)), generator.integers(0, 3, box_count)
    score = generator.choice([0.1, 0.3, 0.9], box_count)
    outputs = encode_outputs(layout_name, boxes, class_id, score)
    assert layout.matches_shapes([output.shape for output in outputs], 3)
    candidates = layout.decode(outputs, CONTEXT)
    is_above_threshold = score > CONTEXT.min_score
    np.testing.assert_allclose(candidates.boxes, boxes[is_above_threshold], atol=1e-6)
    expected_scores = (np.eye(3)[class_id] * score[:, None])[is_above_threshold].T
    np.testing.assert_allclose(candidates.scores, expected_scores, atol=1e-6)
    assert all(array.dtype == np.float32 and array.flags.c_contiguous for array in candidates)


@parametrize_layouts
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_any_non_finite_value_of_a_candidate_is_detected(layout_name, value):
    outputs = encode_outputs(layout_name, np.full((1, 4), 0.5), [1], np.array([0.9]))
    for output_index, output in enumerate(outputs):
        for index in np.ndindex(output.shape):
            corrupt_outputs = [array.copy() for array in outputs]
            corrupt_outputs[output_index][index] = value
            assert getattr(layouts, layout_name).decode(corrupt_outputs, CONTEXT) is None


def test_one_box_can_have_several_classes():
    output = np.float32([[8, 8, 4, 4, 0.9, 0.1, 0.5]]).T
    scores = layouts.ULTRALYTICS.decode([output], CONTEXT).scores
    assert scores[:, 0].tolist() == pytest.approx([0.9, 0, 0.5])


def test_only_the_best_candidates_enter_nms():
    output = np.random.default_rng(0).uniform(0.3, 1, (7, 20_000)).astype(np.float32)
    scores = layouts.ULTRALYTICS.decode([output], CONTEXT).scores
    assert np.array_equal(np.sort(scores[scores > 0]), np.sort(output[4:], axis=None)[-30_000:])


@pytest.mark.parametrize("class_id", [-1, 3, 1e20])
def test_out_of_range_class_id_is_rejected(class_id):
    with pytest.raises(ValueError, match="class id"):
        layouts.END_TO_END.decode([np.float32([[0, 0, 8, 8, 0.9, class_id]])], CONTEXT)


def test_finalize_detections_limits_and_clips():
    boxes = np.float32([[0.5, 0.5, 0.1, 0.1], [0, 0.5, 0.5, 2], [0.5, 0.5, 0.5, 0.5]])
    columns = np.arange(3), boxes, np.float32([0.1, 0.9, 0.5])
    postprocessing = Postprocessing(max_detections=2, clips_boxes=True)
    class_id, final_boxes, _ = postprocessing.finalize_detections(*columns)
    assert class_id.tolist() == [1, 2]
    assert final_boxes.tolist() == [[0.125, 0.5, 0.25, 1], [0.5, 0.5, 0.5, 0.5]]
    assert Postprocessing().finalize_detections(*columns)[1] is boxes
