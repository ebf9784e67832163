from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.alignment import raises_kind

from darkmap import Detections, Result, Truth
from darkmap.boxes import BoxFormat
from darkmap.scoring import PROTOCOLS

BOX_BY_FORMAT = {
    "xyxy": [20, 10, 60, 40],
    "xywh": [20, 10, 40, 30],
    "cxcywh": [40, 25, 40, 30],
    "yolo": [0.2, 0.25, 0.2, 0.3],
}


@pytest.mark.parametrize("source_format", get_args(BoxFormat))
@pytest.mark.parametrize("target_format", get_args(BoxFormat))
def test_every_format_converts_to_every_other(source_format, target_format):
    truth = Truth([0], [0], [BOX_BY_FORMAT[source_format]], box_format=source_format)
    assert truth.to_format(target_format, np.array([[200, 100]])).boxes[0] == pytest.approx(
        BOX_BY_FORMAT[target_format]
    )
    assert truth.boxes[0].tolist() == BOX_BY_FORMAT[source_format]


def test_mask_filters_every_column():
    detections = Detections([0, 1], [2, 3], [[0, 0, 1, 1], [0, 0, 2, 2]], [0.1, 0.9])
    selected = detections[detections.score > 0.25]
    assert (len(selected), selected.image[0], selected.class_id[0], selected.boxes[0, 2]) == (
        1,
        1,
        3,
        2,
    )


def test_arrays_of_the_right_type_are_not_copied():
    ids, boxes, score = np.zeros(3, np.int32), np.ones((3, 4), np.float32), np.ones(3)
    detections = Detections(ids, ids, boxes, score)
    assert np.shares_memory(detections.image, ids)
    assert np.shares_memory(detections.boxes, boxes)
    assert np.shares_memory(detections.score, score)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": [[0, 0, 1]]}, r"boxes must have shape \(n, 4\); found \(1, 3\)"),
        ({"boxes": [[0, 0, 1, 1], [0]]}, "boxes cannot be converted"),
        ({"score": [np.nan]}, "score must be finite; row 0"),
        ({"score": [1, 2]}, r"score must have shape \(1,\)"),
        ({"class_id": [-1]}, "class_id must be from 0"),
        ({"class_id": [0.5]}, "class_id must be integers"),
        ({"class_id": ["cat"]}, "class_id must be numeric"),
        ({"image": [2**40]}, "image must be from 0 to 49,999,999"),
        ({"box_format": "ltrb"}, "box_format must be one of"),
    ],
)
def test_invalid_columns_are_rejected(change, message):
    columns = {"image": [0], "class_id": [0], "boxes": [[0, 0, 1, 1]], "score": [1]}
    with raises_kind("invalid_array", message):
        Detections(**columns | change)


def test_detection_of_an_unlisted_class_is_rejected():
    truth = Truth([0], [0], [[0, 0, 1, 1]], class_names=["only"])
    with raises_kind("id_out_of_range", "class_id 1"):
        Result.from_boxes(truth, Detections([0], [1], [[0, 0, 1, 1]], [1]), PROTOCOLS["voc12"])


@pytest.mark.parametrize("value", [-5, 10**9])
@pytest.mark.parametrize("column", ["image", "class_id"])
def test_ids_changed_after_construction_are_validated_again(column, value):
    detections = Detections([0], [0], [[0, 0, 1, 1]], [1])
    getattr(detections, column)[0] = value
    with raises_kind("invalid_array", column):
        Result.from_boxes(Truth([0], [0], [[0, 0, 1, 1]]), detections, PROTOCOLS["coco"])


@settings(max_examples=60)
@given(st.data(), st.integers(0, 60), st.sampled_from([*PROTOCOLS.values()]))
def test_any_finite_arrays_give_a_map_from_0_to_1(data, count, protocol):
    def draw_column(shape, elements):
        dtype = data.draw(st.sampled_from(["<f4", ">f4", "<f8", ">f8"]))
        values = data.draw(arrays.arrays(np.float32, shape, elements=elements))
        view = np.asfortranarray(values.astype(dtype))[:: data.draw(st.sampled_from([1, -1]))]
        view.flags.writeable = False
        return view

    def draw_columns():
        ids = st.integers(0, 3)
        return draw_column(count, ids), draw_column(count, ids), draw_column((count, 4), finite)

    finite = st.floats(width=32, allow_nan=False, allow_infinity=False)
    truth = Truth(*draw_columns(), crowd=draw_column(count, st.integers(0, 1)))
    result = Result.from_boxes(
        truth, Detections(*draw_columns(), draw_column(count, finite)), protocol
    )
    assert 0 <= result.map <= 1
    assert result.to_dict()["tp"] <= count
