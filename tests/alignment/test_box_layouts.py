"""Box layouts and score units that differ from their format's default."""

import pytest
from PIL import Image
from support.alignment import (
    IMAGE_SIZE,
    format_rows,
    make_coco_results,
    make_coco_truth,
    make_xywh,
    make_xyxy,
    make_yolo,
    normalize_box,
    raises_kind,
    write_coco_pair,
    write_json,
    write_text_pair,
)
from support.datasets import working_directory, write_files  # noqa: F401

import darkmap
from darkmap import Detections

CELLS = range(21, 60)  # away from the image's corner, where layouts coincide
PERFECT = pytest.approx(1)


def write_coco_boxes(truth_boxes, detection_boxes):
    truth = make_coco_truth({1: "cat"}, [(1, 1, box) for box in truth_boxes])
    results = make_coco_results([(1, 1, box) for box in detection_boxes])
    return write_json("truth.json", truth), write_json("results.json", results)


@pytest.mark.parametrize(
    ("make_box", "options"),
    [
        (make_xyxy, {}),
        (make_xyxy, {"boxes": "xyxy"}),
        (lambda cell: normalize_box(make_xywh(cell)), {}),
    ],
)
def test_coco_results_in_another_layout(make_box, options):
    files = write_coco_boxes(map(make_xywh, CELLS), map(make_box, CELLS))
    assert darkmap.score(*files, **options).map == PERFECT


def test_layout_that_coco_results_cannot_have_is_rejected():
    with raises_kind("inapplicable_option", "--boxes"):
        darkmap.score(*write_coco_pair({1: "cat"}, [1], [1]), boxes="cxcywh")


def test_normalized_boxes_get_no_pixel_padding():
    files = write_coco_boxes([[0.1, 0.1, 0.1, 0.1]], [[0.25, 0.25, 0.1, 0.1]])
    assert darkmap.score(*files, "voc12").map == 0
    arrays = {"boxes": [[0.1, 0.1, 0.2, 0.2]]}, {"boxes": [[0.25, 0.25, 0.35, 0.35]], "score": [1]}
    assert darkmap.score(*arrays).map == 0
    with raises_kind("missing_image_sizes", "image_sizes"):
        darkmap.score(*arrays, "voc12")


def test_normalized_voc_results():
    truth, _ = write_text_pair([["cat", *make_xyxy(cell)] for cell in CELLS], [])
    Image.new("L", (IMAGE_SIZE, IMAGE_SIZE)).save("truth/1.png")
    rows = format_rows([1, 0.9, *normalize_box(make_xyxy(cell))] for cell in CELLS)
    write_files({"voc/comp4_det_test_cat.txt": rows})
    assert darkmap.score(truth, "voc").map == PERFECT


def test_normalized_corners_are_not_read_as_yolo_labels():
    files = write_text_pair(
        [[0, *normalize_box(make_xyxy(cell))] for cell in CELLS],
        [[0, *make_yolo(cell), 0.9] for cell in CELLS],
    )
    assert darkmap.score(*files).map == PERFECT


def test_boxes_option_may_describe_only_the_detections():
    files = write_text_pair(
        [["cat", *make_xyxy(cell)] for cell in CELLS],
        [["cat", 0.9, *make_xywh(cell)] for cell in CELLS],
    )
    assert darkmap.score(*files, boxes="xywh").map == PERFECT


@pytest.mark.parametrize(
    ("options", "kind"), [({}, "ambiguous_input"), ({"boxes": "xyxy"}, "bad_row")]
)
def test_sizes_are_not_read_as_corners(options, kind):
    truth = {"boxes": [[100, 100, 30, 30], [200, 200, 40, 40]]}
    detections = truth | {"score": [0.9, 0.8]}
    with raises_kind(kind, r"row 0 .*boxes xywh"):
        darkmap.score(truth, detections, **options)
    assert darkmap.score(truth, detections, boxes="xywh").map == 1


def test_empty_detections_need_no_image_sizes():
    assert darkmap.score(*write_text_pair([[0, *make_yolo(0)]], [])).map == 0


@pytest.mark.parametrize(("options", "fp"), [({}, 0), ({"scores": "raw"}, 1)])
def test_scores_in_percent(options, fp):
    rows = [["cat", 90, *make_xyxy(0)], ["cat", 3, *make_xyxy(1)]]
    assert darkmap.score(*write_text_pair([["cat", *make_xyxy(0)]], rows), **options).fp == fp


def test_scores_option_applies_to_a_detections_object():
    truth, _ = write_coco_pair({1: "cat"}, [1], [])
    detections = Detections([0, 0], [0, 0], [make_xyxy(0), make_xyxy(3)], [90, 3])
    result = darkmap.score(truth, detections, scores="percent")
    assert (result.tp, result.fp) == (1, 0)


@pytest.mark.parametrize(("score", "warns"), [(0.25, True), (0.05, False), (25, True), (2, False)])
def test_high_minimum_score_is_reported(caplog, score, warns):
    darkmap.score(*write_coco_pair({1: "cat"}, [1], [1], score=score))
    assert ("AP is understated" in caplog.text) == warns
