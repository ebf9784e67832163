"""The grid of tiles, and the merging of their detections."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.mosaics import write_mosaics

import darkmap
from darkmap.inference.detector import create_detector
from darkmap.inference.nms import ImageDetections
from darkmap.inference.tiling import Tiling
from darkmap.models.shapes import Size
from darkmap.opencv import cv2

image_sizes = st.builds(Size, st.integers(1, 900), st.integers(1, 900))
tile_sizes = st.builds(Size, st.integers(60, 300), st.integers(60, 300))
overlaps = st.sampled_from([0, 0.1, 0.25, 0.5, 0.7])


def merge_perfect_detections(grid, objects, class_ids, *, detects_in_full_view):
    """Detect the visible part of `objects` in each view of `grid`. Return the merged corners."""
    view_detections = []
    for number, view in enumerate(grid.views, start=1):
        starts = np.maximum(objects[:, :2], view[:2]) - view[:2]
        ends = np.minimum(objects[:, 2:], view[2:]) - view[:2]
        is_visible = (ends > starts).all(axis=1) & (
            detects_in_full_view or number < len(grid.views)
        )
        boxes = np.hstack([(starts + ends) / 2, ends - starts]) / np.tile(view[2:] - view[:2], 2)
        scores = np.random.default_rng(number).uniform(0.5, 1, is_visible.sum())
        columns = np.int32(class_ids)[is_visible], np.float32(boxes[is_visible]), np.float32(scores)
        view_detections.append(ImageDetections(*columns))
    boxes = grid.merge_detections(view_detections, 0.45).boxes
    centers, sides = boxes[:, :2], boxes[:, 2:]
    return np.hstack([centers - sides / 2, centers + sides / 2]) * np.tile(grid.image_size, 2)


@given(image_sizes, tile_sizes, overlaps)
def test_tiles_cover_the_image_with_at_least_the_overlap(image_size, tile_size, overlap):
    views = Tiling(tile_size, overlap).create_grid(image_size, "a.jpg").views
    assert views[-1].tolist() == [0, 0, *image_size]
    tiles = views[:-1] if len(views) > 1 else views
    for axis in (0, 1):
        starts, side = np.unique(tiles[:, axis]), min(tile_size[axis], image_size[axis])
        assert (tiles[:, axis + 2] - tiles[:, axis] == side).all()
        assert (starts[0], starts[-1] + side) == (0, image_size[axis])
        assert (side - np.diff(starts) >= overlap * side - 1e-9).all()


@given(
    tile_sizes,
    overlaps,
    st.tuples(*[st.integers(0, 450)] * 2, *[st.integers(30, 400)] * 2),
    st.booleans(),
)
def test_object_of_any_size_is_merged_into_one_box(tile_size, overlap, box, detects_in_full_view):
    grid = Tiling(tile_size, overlap).create_grid(Size(900, 850), "a.jpg")
    expected = np.array([[*box[:2], box[0] + box[2], box[1] + box[3]]], float)
    actual = merge_perfect_detections(
        grid, expected, [0], detects_in_full_view=detects_in_full_view
    )
    assert actual == pytest.approx(expected, abs=0.04 * max(tile_size) + 0.01)


@pytest.mark.parametrize(
    ("second_box", "class_id"),
    [((90, 62, 130, 92), 0), ((112, 30, 150, 60), 0), ((80, 30, 110, 60), 1)],
)
def test_adjacent_objects_on_a_tile_border_stay_separate(second_box, class_id):
    objects = np.array([(80, 30, 110, 60), second_box], float)
    grid = Tiling(Size(100, 100), 0.2).create_grid(Size(260, 100), "a.jpg")
    actual = merge_perfect_detections(grid, objects, [0, class_id], detects_in_full_view=True)
    assert np.sort(actual, axis=0) == pytest.approx(np.sort(objects, axis=0), abs=0.01)


@pytest.mark.parametrize("objects_per_side", [0, 100])
def test_dense_or_empty_scene_keeps_one_box_per_object(objects_per_side):
    corners = 10.0 * np.indices((objects_per_side,) * 2).reshape(2, -1).T
    objects = np.hstack([corners, corners + 8])
    grid = Tiling(Size(400, 400), 0.5).create_grid(Size(1000, 1000), "a.jpg")
    actual = merge_perfect_detections(grid, objects, [0] * len(objects), detects_in_full_view=True)
    assert sorted(actual.round().tolist()) == objects.tolist()


@pytest.mark.inference
@pytest.mark.parametrize(("column_count", "row_count", "seed"), [(4, 4, 0), (3, 2, 1), (8, 6, 2)])
def test_objects_in_a_mosaic_are_detected(shapes, column_count, row_count, seed):
    valid = write_mosaics("mosaics", column_count, row_count, seed)
    result = darkmap.evaluate(*shapes, valid=valid, tile="256x192")
    assert result.map >= 0.85
    assert (result.run["tile"], result.run["tile_overlap"]) == ([256, 192], 0.5)
    assert darkmap.evaluate(*shapes, valid=valid).map < 0.3


@pytest.mark.inference
def test_objects_wider_than_the_overlap_are_detected(shapes):
    valid = write_mosaics("mosaics")
    assert darkmap.evaluate(*shapes, valid=valid, tile=(256, 192), tile_overlap=0.1).map > 0.75


@pytest.mark.inference
def test_image_within_one_tile_scores_as_without_tiles(shapes):
    assert darkmap.evaluate(*shapes, tile=300).map == darkmap.evaluate(*shapes).map


@pytest.mark.inference
def test_tiles_are_independent_of_batch_size_and_threads(shapes):
    options = {"valid": write_mosaics("mosaics"), "tile": 400, "device": "cpu"}
    expected = darkmap.evaluate(*shapes, **options, batch=1, threads=1)
    actual = darkmap.evaluate(*shapes, **options, batch=5, threads=3)
    assert np.array_equal(actual.detections.boxes, expected.detections.boxes)


@pytest.mark.inference
def test_memory_is_independent_of_the_tile_count(model):
    cv2.imwrite("blank.png", np.full((1000, 1300, 3), 200, np.uint8))

    def measure_peak_bytes(tile):
        detector = create_detector(model, 1, tile=tile, threads=2, device="cpu", engine="opencv")
        tracemalloc.start()
        try:
            detector.detect(["blank.png"])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    baseline_bytes = measure_peak_bytes(400)  # 24 tiles
    assert measure_peak_bytes(80) < baseline_bytes + 3_000_000  # 768 tensors would take 113 MB


@pytest.mark.inference
def test_unreadable_image_is_skipped_or_named(shapes):
    Path("cfg/shapes/002.jpg").write_bytes(b"not an image")
    assert darkmap.evaluate(*shapes, tile=200, skip_unreadable=True).run["images"] == 47
    with pytest.raises(darkmap.DarkmapError) as raised:
        darkmap.evaluate(*shapes, tile=200)
    assert raised.value.file.endswith("002.jpg")


def test_too_many_tiles_are_rejected():
    with pytest.raises(darkmap.DarkmapError, match="998,001") as raised:
        Tiling(Size(8, 8), 0.5).create_grid(Size(4000, 4000), "a.jpg")
    assert (raised.value.kind, raised.value.file) == ("limit_exceeded", "a.jpg")
