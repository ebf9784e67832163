"""Plain text and YOLO text, with one file for each image."""

import json
import tracemalloc

import numpy as np
import pytest
from support.formats import get_error, get_origin, make_coco_truth, score_files
from support.writers import format_voc_object

from darkmap.formats import text_table
from darkmap.formats.text_detections import read_text_detections

TRUTH, DETECTIONS = {"a.txt": "cat 10 10 50 50"}, {"a.txt": "cat .9 10 10 50 50"}
YOLO_TRUTH = {"a.txt": "0 .4 .5 .2 .4"}
BOX = "0 .4 .5 .2 .4"
POLYGON = "0 .3 .3 .5 .3 .5 .7 .4 .6 .3 .7"
KEYPOINTS = " .35 .4 .98 .45 .6 .97 .4 .5 .02"


@pytest.mark.parametrize(
    ("truth", "detections"),
    [
        ("10 10 50 50", "0.9 10 10 50 50"),
        ("10 10 50 50 0\n60 60 90 90 1", "cat 0.9 10 10 50 50\ncat 0.95 60 60 90 90"),
        ("cat 10 10 50 50\ncat 60 60 90 90 difficult", "0.9 10 10 50 50"),
        ("cat 10 10 50 50\ncat 60 60 90 90 1", "cat 0.9 10 10 50 50"),
        ("3 10 10 50 50", "3 0.9 10 10 50 50\n4 0.1 10 10 50 50"),
        ("hot dog 10 10 50 50\r\n\r\n", "\ufeffhot  dog\t9e-1\t10\t10\t50\t50 "),
        ("cat 10 10 50 50", "cat .9 10 10 50 50\rcat .1 60 60 90 90\r"),
        ("cat 10 10 50 50", "cat\xa0.9 10 10 50 50"),
        ("cat,10,10,50,50", "cat;0,9;10;10;50,0;50"),
        ("# boxes\ncat 10 10 50 50 # checked", '"cat","0.9","10","10","50","50"'),
        ("猫 10 10 50 50".encode("utf-16"), "猫 90 10 10 50 50"),
        ("cat 10 10 50 50", "cat 10 10 50 50 .9"),
        ("0 .3 .3 .4 .4", "0.0 0.3 0.3 0.4 0.4 0.9"),
    ],
)
def test_row_variants(tmp_path, truth, detections):
    result = score_files(tmp_path, {"a.txt": truth, "._a.txt": b"\0\5"}, {"a.jpg.TXT": detections})
    assert (result.map_present, result.tp, result.fn, result.hit_iou) == (1, 1, 0, pytest.approx(1))


@pytest.mark.parametrize("detections", [{"a.txt": ""}, {"comp4_det_test_cat.txt": ""}])
def test_empty_detection_files(tmp_path, detections):
    result = score_files(tmp_path, TRUTH, detections)
    assert (result.map, result.fn) == (0, 1)


@pytest.mark.parametrize(
    ("text", "line", "keyword"),
    [
        ("\ncat nan 10 10 50 50", 2, "'cat nan 10 10 50 50'"),
        (f"cat .9 10 10 50 {'9' * 5000}", 1, "finite"),
        (f"{'9' * 5000} .9 10 10 50 50", 1, "class id"),
        ("0.5 .9 10 10 50 50", 1, "class id"),
        ("cat 10 10 50 50", 1, "expected [class] score"),
        ("cat .9 10 10 50 50 7", 1, "expected only"),
        ("cat .9 10 10 50 50\n.9 10 10 50 50", 2, "one more column"),
    ],
    ids=range(7),
)
def test_invalid_detection_is_reported_with_its_line(tmp_path, text, line, keyword):
    error = get_error(score_files, tmp_path, TRUTH, {"a.txt": text})
    assert get_origin(error) == ("bad_row", "a.txt", line)
    assert keyword in str(error)


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_line_numbers_continue_across_chunks(tmp_path, monkeypatch, line_ending):
    monkeypatch.setattr(text_table, "_CHUNK_LENGTH", 30)
    rows = ["cat .9 10 10 50 50", "", "cat,.8,10,10,50,50", "cat .7 10 10 50 50"] * 5
    error = get_error(score_files, tmp_path, TRUTH, {"a.txt": line_ending.join([*rows, "cat"])})
    assert error.line == 21


@pytest.mark.parametrize(
    ("truth", "detections", "kind"),
    [
        (TRUTH, {}, "missing_file"),
        (TRUTH, {"result.txt": "a.jpg: Predicted in 20.1 milli-seconds.\n"}, "unsupported_format"),
        (TRUTH, {"a.txt": "Car" + " 1.5" * 15}, "unsupported_format"),
        ({"comp4_det_test_cat.txt": "a .9 10 10 50 50"}, DETECTIONS, "swapped_arguments"),
        ({"a.txt": "cat 10 10 50"}, DETECTIONS, "bad_row"),
    ],
)
def test_files_of_another_kind(tmp_path, truth, detections, kind):
    assert get_error(score_files, tmp_path, truth, detections).kind == kind


@pytest.mark.parametrize(
    "truth",
    [
        {"a.xml": f"<annotation>{format_voc_object('café', (10, 10, 50, 50))}</annotation>"},
        {"a.txt": "café 10 10 50 50"},
        {"a.json": json.dumps(make_coco_truth()).replace('cat"', 'café"')},
    ],
)
def test_undecodable_bytes_in_class_names_are_escaped(tmp_path, truth):
    files = {name: text.encode("cp1252") for name, text in truth.items()}
    result = score_files(tmp_path, files, {"a.txt": "café .9 10 10 50 50".encode("cp1252")})
    assert [(row.name, row.tp) for row in result.classes] == [("caf\\xe9", 1)]


def test_detections_of_nested_images(tmp_path):
    images = [{"id": 1, "file_name": "set/day/a.jpg"}, {"id": 2, "file_name": "set/night/a.jpg"}]
    truth = {"truth.json": make_coco_truth({}, {"image_id": 2}, images=images)}
    files = {f"{directory}/a.txt": DETECTIONS["a.txt"] for directory in ("day", "night")}
    assert score_files(tmp_path, truth, files).tp == 2


@pytest.mark.parametrize(
    ("text", "score"),
    [
        (f"{BOX} .09 7", 0.09),
        (f"{BOX} .09 1\n0 .9 .9 .1 .1 .01", 0.09),
        (f"{POLYGON} .09", 0.09),
        (f"{POLYGON} 1", 1),
        (f"{POLYGON} .09 3\n0 .8 .8 .9 .8 .9 .9 .01", 0.09),
        ("0 .4 .3 .5 .5 .4 .7 .3 .5 .09", 0.09),  # an oriented box
        (f"{BOX}{KEYPOINTS} .09", 0.09),
        (f"{BOX}{KEYPOINTS} 1", 1),
        (f"{BOX}{KEYPOINTS} .09 1", 0.09),
        (f"{BOX}{KEYPOINTS} .09 12\n0 .8 .8 .2 .2{' .8 .8 .9' * 3} .01", 0.09),
        (f"{BOX} .35 .4 0 0 .45 .6 .09", 0.09),
    ],
)
def test_save_txt_rows_of_each_task(tmp_path, text, score):
    result = score_files(tmp_path, YOLO_TRUTH, {"labels/a.txt": text})
    assert result.detections.boxes[0] == pytest.approx([0.4, 0.5, 0.2, 0.4])
    assert result.detections.score[0] == score


@pytest.mark.parametrize(
    ("text", "keyword"),
    [
        (BOX, "save_conf"),
        (POLYGON, "save_conf"),
        (BOX + KEYPOINTS, "save_conf"),
        (f"{BOX} 1\n0 .1 .1 .1 .1 2", "track"),
        (f"{POLYGON} 5", "track"),
        (f"{BOX}{KEYPOINTS} 5", "track"),
    ],
)
def test_save_txt_rows_without_scores_are_rejected(tmp_path, text, keyword):
    assert keyword in str(get_error(score_files, tmp_path, YOLO_TRUTH, {"a.txt": text}))


@pytest.mark.parametrize(
    "row", [f"{BOX} .9 .9 .1 .1 .9 .1 .1 .9", f"{BOX} .9 .9 .5 .1 .1 .5 .9 .1 .5", POLYGON]
)
def test_overlap_identifies_many_rows_of_one_length(tmp_path, row):
    """The keypoints are far outside their box, so only the ground truth shows what they are."""
    names = [f"{index}.txt" for index in range(20)]
    result = score_files(tmp_path, dict.fromkeys(names, BOX), dict.fromkeys(names, f"{row} .09"))
    assert (result.map, result.detections.score[0]) == (1, 0.09)


@pytest.mark.parametrize(
    ("boxes", "expected"), [("yolo", [0.4, 0.5, 0.2, 0.4]), ("xyxyn", [0.325, 0.5, 0.25, 0.2])]
)
def test_boxes_option_selects_pose_or_polygon(tmp_path, boxes, expected):
    files = {"a.txt": f"{BOX} .35 .4 .45 .6 .09"}
    result = score_files(tmp_path, YOLO_TRUTH, files, boxes=boxes)
    assert result.detections.boxes[0] == pytest.approx(expected)


def test_nested_ground_truth_is_not_omitted(tmp_path):
    truth = TRUTH | {"night/b.txt": TRUTH["a.txt"]}
    assert score_files(tmp_path, truth, DETECTIONS | {"night/b.txt": DETECTIONS["a.txt"]}).tp == 2


def test_detections_in_a_single_subdirectory(tmp_path):
    assert score_files(tmp_path, TRUTH, {"run/camera/a.txt": DETECTIONS["a.txt"]}).map == 1


def test_integer_scores_are_accepted_if_stated(tmp_path):
    result = score_files(tmp_path, YOLO_TRUTH, {"a.txt": f"{BOX} 87"}, scores="percent")
    assert result.detections.score.tolist() == [0.87]


def test_repeated_run_is_rejected(tmp_path):
    run = f"{BOX} .9\n0 .1 .1 .1 .1 .3\n"
    error = get_error(score_files, tmp_path, YOLO_TRUTH, {"a.txt": run * 2})
    assert get_origin(error) == ("duplicate_detections", "a.txt", 3)


@pytest.mark.parametrize("second_class", [0, 1])
def test_second_run_is_told_from_a_second_class(tmp_path, second_class):
    rows = [f"0 .4 .5 .2 .4 .{digit}" for digit in "951"]
    rows += [f"{second_class} .41 .5 .2 .4 .{digit}" for digit in "841"]
    names = [f"{index}.txt" for index in range(10)]
    file_sets = (
        dict.fromkeys(names, f"{BOX}\n1 .41 .5 .2 .4"),
        dict.fromkeys(names, "\n".join(rows)),
    )
    if second_class:
        assert score_files(tmp_path, *file_sets).map == 1
    else:
        error = get_error(score_files, tmp_path, *file_sets)
        assert get_origin(error) == ("duplicate_detections", "0.txt", 4)


@pytest.mark.parametrize("has_score_second", [False, True])
def test_score_column_of_many_normalized_rows(tmp_path, has_score_second):
    random = np.random.default_rng(0)
    boxes = np.hstack([random.uniform(0.2, 0.8, (1500, 2)), random.uniform(0.1, 0.3, (1500, 2))])
    scores = random.uniform(0.45, 0.55, 1500)
    columns = [scores, boxes] if has_score_second else [boxes, scores]
    truth, detections = (
        {"a.txt": text_table.format_rows(["0"] * 1500, numbers)}
        for numbers in (boxes, np.column_stack(columns))
    )
    assert score_files(tmp_path, truth, detections).detections.score.tolist() == scores.tolist()


def test_reading_allocates_less_than_five_times_the_file_size(tmp_path, monkeypatch):
    monkeypatch.setattr(text_table, "_CHUNK_LENGTH", 1 << 14)
    path = tmp_path / "a.txt"
    np.savetxt(path, np.random.default_rng(0).random((20_000, 5)), "3 %g %g %g %g %g")
    tracemalloc.start()
    try:
        detections = read_text_detections([path], tmp_path, {})
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(detections.layouts[0].value.boxes) == 20_000
    assert peak_bytes < 5 * path.stat().st_size
