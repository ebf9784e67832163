"""The compiled head decoder, against a NumPy reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import reference

from darkmap.models.darknet._heads import HeadDecoder
from darkmap.models.darknet.layers import Head
from darkmap.models.darknet.sections import Section
from darkmap.models.shapes import Shape

INPUT_SHAPE = Shape(3, 64, 96)
HEAD_VARIANTS = [
    ("yolo", {}),
    ("yolo", {"scale_x_y": 1.2}),
    ("yolo", {"scale_x_y": 2, "new_coords": True}),
    ("Gaussian_yolo", {"scale_x_y": 1.1}),
    ("Gaussian_yolo", {"point_shift": -0.5}),
    ("region", {"softmax": True}),
    ("region", {}),
]


def create_head(kind, row_count=2, column_count=3, class_count=3, **options):
    entry_count = class_count + (9 if kind == "Gaussian_yolo" else 5)
    return Head(
        section=Section("test.cfg", kind, 1),
        index=1,
        sources=(0,),
        shape=Shape(2 * entry_count, row_count, column_count),
        class_count=class_count,
        anchors=((10, 14), (37, 25)),
        **options,
    )


def create_decoder(head):
    return HeadDecoder(head, INPUT_SHAPE, 0.005)


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 5), st.integers(1, 6))
@pytest.mark.parametrize(("kind", "options"), HEAD_VARIANTS)
def test_decoding_matches_reference(kind, options, seed, row_count, column_count, class_count):
    head = create_head(kind, row_count, column_count, class_count, **options)
    raw = np.random.default_rng(seed).normal(-2, 3, head.shape).astype(np.float32)
    raw = reference.sigmoid(raw) if head.new_coords else raw
    decoder = create_decoder(head)
    boxes, scores = decoder.decode(raw.ravel())
    indices = decoder.find_candidates(raw.ravel())
    expected_boxes, expected_scores = reference.decode_head(raw, head, INPUT_SHAPE)
    np.testing.assert_allclose(scores, expected_scores[:, indices], rtol=1e-4)
    np.testing.assert_allclose(boxes, expected_boxes[indices], rtol=1e-5, atol=1e-5)
    assert not np.delete(expected_scores, indices, axis=1).any()


def test_tree_selects_deepest_probable_class_without_objectness():
    head = create_head("region", 1, 1, class_count=4, parents=(-1, -1, 0, 0))
    confident_child = [0, 0, 0, 0, 0, *np.log([0.9, 0.1, 0.2, 0.8])]
    tied_children = [0, 0, 0, 0, 0, *np.log([0.9, 0.1, 0.5, 0.5])]
    _, scores = create_decoder(head).decode(np.float32(confident_child + tied_children))
    np.testing.assert_allclose(scores.T, [[0, 0, 0, 0.72], [0.9, 0, 0, 0]], rtol=1e-6)


@pytest.mark.parametrize("entry_index", range(8))
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_output_is_detected(entry_index, value):
    head = create_head("yolo")
    raw = np.zeros(head.shape, np.float32)
    raw[entry_index, 1, 1] = value
    assert create_decoder(head).decode(raw.ravel()) is None


def test_entries_are_not_read_below_min_raw_objectness():
    head = create_head("Gaussian_yolo")
    decoder = create_decoder(head)
    raw = np.full((2, decoder.entry_count, 6), np.nan, np.float32)
    raw[:, decoder.objectness_index] = decoder.min_raw_objectness - 1e-3
    boxes, _ = decoder.decode(raw.ravel())
    assert len(boxes) == 0


def test_output_of_wrong_size_is_rejected():
    with pytest.raises(ValueError, match="expected 96 values, got 95"):
        create_decoder(create_head("yolo")).decode(np.zeros(95, np.float32))
