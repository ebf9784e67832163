"""Detections as COCO results, and as the JSON of both Darknet forks."""

import json
import os
import threading

import pytest
from support.formats import (
    COCO_RESULT,
    get_corners,
    get_error,
    get_origin,
    make_coco_truth,
    score_files,
)
from support.writers import write_tree

import darkmap
from darkmap.formats import coco_results

ROW = json.dumps(COCO_RESULT)


def score_json(directory, content, truth=None):
    return score_files(directory, {"truth.json": truth or make_coco_truth()}, {"a.json": content})


@pytest.mark.parametrize(
    "content",
    [
        f"[{ROW}]".encode("utf-16"),
        f"\r\n[\r\n\t{ROW}\r\n]\r\n".encode("utf-8-sig"),
        [COCO_RESULT | {"image_id": 1.0, "category_id": 1.0, "file_name": None}],
        [COCO_RESULT | {"area": float("nan"), "objects": 1, "angle": 0, "note": "}, {"}],
        [COCO_RESULT | {"bbox": ["10", "10", "40.0", "4e1"], "score": "0.9"}],
        make_coco_truth({"score": 0.9}),
    ],
    ids=range(6),
)
def test_variants_of_one_result(tmp_path, content):
    assert score_json(tmp_path, content).map == 1


def test_equal_ids_with_different_spellings_are_one_image(tmp_path):
    result = score_json(tmp_path, [COCO_RESULT, COCO_RESULT | {"image_id": 1.0, "score": 0.5}])
    assert (result.tp, result.fp) == (1, 1)


def test_spaces_around_a_class_name_are_ignored(tmp_path):
    results = [COCO_RESULT | {"category_name": name} for name in ("cat", " cat ")]
    assert score_json(tmp_path, results).detections.class_id.tolist() == [0, 0]


def test_empty_array(tmp_path):
    result = score_json(tmp_path, [])
    assert (result.map, result.fn) == (0, 1)


@pytest.mark.parametrize(
    ("second_row", "keyword"),
    [
        (ROW.replace("0.9", "NaN"), "NaN"),
        (ROW.replace("0.9", '"0.9%"'), "score"),
        (ROW.replace("10, ", ""), "results[1]: expected a bbox of four"),
        (ROW.replace("10, ", "1, 1, "), "results[1]: expected a bbox of four"),
        (ROW.replace("40", "9" * 5000), "finite"),
        (ROW.replace(": 1,", f": {'9' * 5000},"), "image_id"),
        (ROW.replace("score", "confidence"), "with a score"),
        (ROW.replace("bbox", "segmentation"), "with a bbox"),
        (ROW.replace("{", '{"angle": 30, '), "rotation"),
    ],
    ids=range(9),
)
def test_invalid_result_is_reported_with_its_line(tmp_path, second_row, keyword):
    error = get_error(score_json, tmp_path, f"[{ROW},\n{second_row}]")
    assert get_origin(error) == ("invalid_file", "a.json", 2)
    assert keyword in str(error)


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (f"[{ROW}", "truncated_file"),
        (make_coco_truth(), "swapped_arguments"),
        ("", "truncated_file"),
        ("// results\n[]", "invalid_file"),
        (f"{ROW}\n{ROW}\n", "unsupported_format"),
        ('{"format": 1, "darkmap": "0.2.0"}', "unsupported_format"),
        ([COCO_RESULT | {"image_id": None}], "invalid_file"),
        (f"[{ROW}]".replace(": 1,", ': "\\x",'), "invalid_file"),
    ],
    ids=range(8),
)
def test_file_without_valid_results(tmp_path, content, kind):
    assert get_origin(get_error(score_json, tmp_path, content))[:2] == (kind, "a.json")


@pytest.mark.parametrize(
    ("new_content", "kind"),
    [("", "truncated_file"), (json.dumps([COCO_RESULT] * 2) + "\n", "unreadable_file")],
    ids=["truncated", "extended"],
)
def test_file_that_changes_while_it_is_read_is_an_error(tmp_path, monkeypatch, new_content, kind):
    scan_file = coco_results.scan_coco_results_file

    def change_and_scan_file(descriptor, size):
        (tmp_path / "detections/a.json").write_text(new_content)
        return scan_file(descriptor, size)

    monkeypatch.setattr(coco_results, "scan_coco_results_file", change_and_scan_file)
    assert get_error(score_json, tmp_path, [COCO_RESULT] * 2).kind == kind


def test_object_larger_than_the_file_buffer(tmp_path):
    results = [COCO_RESULT, COCO_RESULT | {"segmentation": "0" * 1_000_000}, COCO_RESULT]
    assert len(score_json(tmp_path, results).detections) == 3


def test_undecodable_bytes_in_a_name(tmp_path):
    truth = json.dumps(make_coco_truth()).replace('cat"', 'café"').encode("cp1252")
    results = json.dumps([COCO_RESULT | {"category_name": "café"}], ensure_ascii=False)
    assert score_json(tmp_path, results.encode("cp1252"), truth).map == 1


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_results_from_a_pipe(tmp_path):
    write_tree(tmp_path, {"truth.json": make_coco_truth()})
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[f"[{ROW}]"], daemon=True).start()
    assert darkmap.score(tmp_path / "truth.json", pipe).map == 1


def test_darknet_json_with_unescaped_windows_paths(tmp_path):
    box = '{"center_x":0.300000, "center_y":0.300000, "width":0.400000, "height":0.400000}'
    content = (
        '[\r\n{\r\n "frame_id":1, \r\n "filename":"data\\new\\a.jpg", \r\n "objects": [ \r\n'
        f'  {{"class_id":5, "name":"cat", "relative_coordinates":{box}, "confidence":0.9}}\r\n'
        " ] \r\n}\r\n]"
    )
    assert score_json(tmp_path, content).map == 1


def test_hank_json_has_a_detection_for_each_class_of_a_box(tmp_path):
    prediction = {
        "all_probabilities": [
            {"class": 0, "name": "cat", "probability": 0.3},
            {"class": 1, "name": "dog", "probability": 0.6},
        ],
        "best_class": 1,
        "name": "dog 60%",
        "original_point": {"x": 0.302, "y": 0.3},
        "original_size": {"width": 0.4, "height": 0.4},
        "rect": {"x": 10, "y": 10, "width": 40, "height": 40},
    }
    truth = make_coco_truth(
        images=[{"id": n, "file_name": f"{n}.jpg", "width": 100, "height": 100} for n in (1, 2)],
        categories=[{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    )
    files = [{"filename": "1.jpg", "predictions": [prediction]}, {"count": 0, "filename": "2.jpg"}]
    result = score_json(tmp_path, {"file": files}, truth)
    detections = result.detections.to_format("xyxy", result.truth.image_sizes)
    assert (detections.class_id.tolist(), detections.score.tolist()) == ([0, 1], [0.3, 0.6])
    assert get_corners(detections) == [[10.2, 10, 50.2, 50]] * 2
