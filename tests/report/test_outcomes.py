from collections import Counter
from pathlib import Path

import pytest
from PIL import Image
from support.error_cases import make_all_error_kinds, make_crowded_boxes

from darkmap import DarkmapError, Result
from darkmap.scoring import PROTOCOLS, get_protocol


def test_detection_table_has_each_outcome():
    table = make_all_error_kinds().table("detections")
    names = "outcome", "above_thresh", "kind", "other_class", "iou"
    assert list(zip(*(table[name] for name in names), strict=True)) == [
        ("TP", True, None, "cat", 1),
        ("FP", True, "wrong class", "dog", 1),
        ("FP", True, "poor box", "cat", 0.333),
        ("FP", True, "both", "dog", 0.333),
        ("FP", True, "duplicate", "cat", 0.905),
        ("FP", True, "background", None, None),
        ("TP", False, None, "cat", 1),
    ]


def test_object_table_has_each_outcome():
    table = make_all_error_kinds().table("objects")
    assert table["outcome"] == ["TP", "FN", "FN", "FN", "FN"]
    assert table["kind"] == [None, "wrong class", "poor box", "missed", "low score"]
    assert table["score"] == [0.6, 0.9, 0.8, None, 0.1]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_outcomes_sum_to_the_counts(protocol):
    result = Result.from_boxes(*make_crowded_boxes(2), get_protocol(protocol))
    table = result.table("detections")
    detections = Counter(zip(table["outcome"], table["above_thresh"], strict=True))
    objects = Counter(result.table("objects")["outcome"])
    assert (detections.total(), objects.total()) == (len(result.detections), len(result.truth))
    assert (detections["TP", True], detections["FP", True]) == (result.tp, result.fp)
    assert (objects["TP"], objects["FN"]) == (result.tp, result.fn)


@pytest.fixture
def two_camera_result(tmp_path):
    paths = [tmp_path / camera / "1.png" for camera in ("north", "south")]
    for path in paths:
        path.parent.mkdir()
        Image.new("RGB", (800, 100)).save(path)
    return make_all_error_kinds(image_paths=list(map(str, paths)))


@pytest.mark.parametrize("image", [1, "south/1.png", Path("south/1.png"), "south\\1"])
def test_show_selects_an_image_by_index_or_name(two_camera_result, image):
    figure = two_camera_result.show(image)
    (axes,) = figure.axes
    captions = sorted(text.get_text() for text in axes.texts)
    assert captions == ["FN cat", "FN dog", "FP cat 0.50", "FP cat 0.70"]
    assert sorted(box.get_x() for box in axes.patches) == [0, 50, 200, 600]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_show_rejects_an_unavailable_image(two_camera_result, tmp_path):
    (tmp_path / "north/1.png").unlink()
    cases = [
        (two_camera_result, "1.png", "ambiguous_input"),
        (two_camera_result, "2.png", "invalid_argument"),
        (two_camera_result, 2, "invalid_argument"),
        (two_camera_result, 0, "unreadable_file"),
        (make_all_error_kinds(), 0, "missing_image"),
    ]
    for result, image, expected_kind in cases:
        with pytest.raises(DarkmapError) as exc_info:
            result.show(image)
        assert exc_info.value.kind == expected_kind
