from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.datasets import (
    BOX,
    get_load_error,
    load_test_dataset,
    make_darknet_project,
    parametrize_text_encoders,
    working_directory,  # noqa: F401
    write_files,
)

from darkmap.formats.yolo_rows import MAX_LABEL_BYTES

ROWS = [[1, 0.5, 0.25, 0.125, 1], [0, 0.75, 0.5, 0.5, 0.25]]
TEXT = "1 0.5 0.25 0.125 1\n0 0.75 0.5 0.5 0.25\n"
TRIANGLE, TRIANGLE_ROW = "1 0.25 0.5 0.75 0.25 0.5 0.75", [1, 0.5, 0.5, 0.5, 0.5]


def load_rows(content, path="obj.data", extra_yaml=""):
    write_files(make_darknet_project("img/a.jpg") | {"img/a.jpg": "", "img/a.txt": content})
    write_files({"data.yaml": f"val: img\nnames: [cat, dog]\n{extra_yaml}"})
    truth = load_test_dataset(path).truth
    return np.column_stack([truth.class_id, truth.boxes]).tolist()


def write_label_files(*contents):
    images = [f"{index}.jpg" for index in range(len(contents))]
    write_files(make_darknet_project(*images) | dict.fromkeys(images, ""))
    write_files({f"{index}.txt": content for index, content in enumerate(contents)})


@parametrize_text_encoders
def test_encodings_and_line_endings_are_equivalent(save):
    assert load_rows(save(TEXT)) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace(" ", "\t"),
        TEXT.replace(" ", "\N{NO-BREAK SPACE}"),
        TEXT.replace(" ", ","),
        TEXT.replace(" ", ", "),
        TEXT.replace(" ", ";"),
        TEXT.replace(".", ","),
        TEXT.replace(".", ",").replace(" ", "\t"),
        TEXT.replace(".", ",").replace(" ", ";"),
        TEXT.replace("\n", " "),
        TEXT.replace("0.", "."),
        "# class x y w\n" + TEXT.replace("\n", " # checked\n"),
        '1,"0,5","0,25","0,125",1\n0,"0,75","0,5","0,5","0,25"\n,,,,\n',
        '"1 0.5 0.25 0.125 1"\n"0 0.75 0.5 0.5 0.25"\n',
        "1.0 0.5 0.25 0.125 1.0\n0.0 0.75 0.5 0.5 0.25\n",
        "1.000e+00 5.0e-01 2.5E-1 1.25e-01 1e0\n0e0 +0.75 0.5 0.5 0.25\n",
    ],
)
def test_separators_and_number_formats_are_equivalent(text):
    assert load_rows(text) == ROWS


@pytest.mark.parametrize("point_count", [3, 4, 7])
def test_polygon_becomes_its_bounding_box(point_count):
    polygon = TRIANGLE + " 0.5 0.75" * (point_count - 3)
    assert load_rows(f"{polygon}\n{TEXT}") == [TRIANGLE_ROW, *ROWS]


def test_fifteen_columns_are_boxes_in_darknet_and_a_polygon_in_ultralytics():
    text = "0 0.5 0.5 0.75 0.5 0 0.75 1 1 0.25 0 0.25 0.75 0.5 0.5"
    assert len(load_rows(text)) == 3
    assert load_rows(text, "data.yaml") == [[0, 0.5, 0.5, 1, 1]]


@pytest.mark.parametrize(
    ("text", "extra_yaml"),
    [
        ("1 .5 .5 .5 .5 17", ""),
        (f"{TRIANGLE} 17", ""),
        ("1 0.25 0.25 0.75 0.25 0.75 0.75 0.25 0.75 3", ""),
        ("1 .5 .5 .5 .5 .1 .1 .9 .9", "kpt_shape: [2, 2]"),
        ("1 .5 .5 .5 .5 .1 .1 2 0 0 0", "kpt_shape: [2, 3]"),
        ("1 .5 .5 .5 .5 .1 .1 2 0 0 0 17", "kpt_shape: [2, 3]"),
    ],
)
def test_track_ids_and_keypoints_do_not_change_the_box(text, extra_yaml):
    assert load_rows(text, "data.yaml", extra_yaml) == [TRIANGLE_ROW]


@pytest.mark.parametrize("joined_count", [2, 3])
def test_rows_joined_without_a_newline_are_rejected(joined_count):
    write_label_files(TEXT, f"0 {BOX}" * joined_count)
    error = get_load_error()
    assert (error.kind, error.file, error.line) == ("bad_row", "1.txt", 1)
    assert "newline" in str(error)


@pytest.mark.parametrize("other_files", [[], [TRIANGLE] * 3])
def test_joined_rows_of_fixed_precision_are_rejected_in_any_dataset(other_files):
    write_label_files("1 0.300 0.300 0.600 0.350" + "0 0.650 0.700 0.250 0.600", *other_files)
    error = get_load_error()
    assert (error.kind, error.file) == ("bad_row", "0.txt") and "newline" in str(error)


def test_joined_rows_are_rejected_if_no_row_is_a_single_box():
    write_label_files(f"0 {BOX}" * 2, f"1 {BOX}" * 3)
    assert "newline" in str(get_load_error())


@pytest.mark.parametrize(
    "points",
    [
        "0.25 0.20 0.60 0.20 0.60 0.50 0.25 0.50",
        "0.25 0.20 0.60 0.20 0.25 0.50 0.60 0.50",
        "0.25 0.20 0.60 0.21 0.52 0.50 0.31 0.44",
        "0.25 0.30 0.30 0.20 0.41 0.21 0.45 0.30 0.40 0.41 0.30 0.40",
    ],
)
def test_only_polygon_among_boxes_is_not_a_joined_row(points):
    write_label_files(TEXT, f"0 {points}")
    assert load_test_dataset().origins.is_polygon.tolist() == [False, False, True]


def test_odd_number_of_boxes_in_a_line_is_no_polygon_if_a_class_exceeds_1():
    write_files({"set/a.txt": f"0 {BOX} 2 {BOX} 1 {BOX}"})
    assert load_test_dataset("set").truth.class_id.tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    ("keypoints", "extra_yaml"),
    [(".1 .1 1 0 0 0", ""), (".1 .1 2 .9 .9 2", ""), (".1 .1 .9 .9", "kpt_shape: [3, 2]")],
)
def test_keypoints_without_their_shape_are_not_a_polygon(keypoints, extra_yaml):
    write_files({"img/a.jpg": "", "img/a.txt": f"0 {BOX} {keypoints}"})
    write_files({"data.yaml": f"val: img\nnames: [cat]\n{extra_yaml}"})
    error = get_load_error("data.yaml")
    assert (error.kind, error.line) == ("bad_row", 1) and "kpt_shape" in str(error)


@pytest.mark.parametrize("other_files", [[], [TEXT, TRIANGLE]])
def test_quadrilateral_among_polygons_is_not_a_joined_row(other_files):
    write_label_files("0 0.25 0.25 0.75 0.250 0.75 0.75 0.25 0.75", *other_files)
    assert load_test_dataset().truth.boxes[0].tolist() == [0.5, 0.5, 0.5, 0.5]


def test_overhanging_and_empty_boxes_are_kept_as_in_darknet():
    assert load_rows("0 -0.25 1.25 1.5 0") == [[0, -0.25, 1.25, 1.5, 0]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (f"2 {BOX}", "from 0 to 1"),
        (f"-1 {BOX}", "from 0 to 1"),
        (f"0.5 {BOX}", "from 0 to 1"),
        (f"{BOX} 1", "from 0 to 1"),
        pytest.param(f"{'9' * 5000} {BOX}", "five numbers", id="5000-digits"),
        (f"#N/A {BOX}", "five numbers"),
        ("0;#DIV/0!;0,5;0,5;0,5", "five numbers"),
        (f"cat {BOX}", "five numbers"),
        ("0 nan 0.5 0.5 0.5", "five numbers"),
        ("0 1e999 0.5 0.5 0.5", "five numbers"),
        ("0 120 80 40 30", "pixels"),
        ("0 0.5 0.5 -0.1 0.1", "negative"),
        (f"0 {BOX} 0.9", "6 columns"),
        (f"0 {BOX} 7", "track ids"),
        ("0 10 10 90 10 90 90 10 90", "9 columns"),
        (f"0 {BOX}" + " 0.5 0.5 2" * 4, "kpt_shape"),
        ("0 0.5 0.5", "3 columns"),
        ("0,0,5,0,5,0,2,0,2", "9 columns"),
    ],
)
def test_invalid_row_is_reported_with_its_line_and_cause(row, cause):
    write_label_files(TEXT, "", f"0 {BOX}\n\n{row}\n1 {BOX}\n")
    error = get_load_error()
    assert (error.kind, error.file, error.line) == ("bad_row", "2.txt", 3)
    assert cause in str(error)


def test_first_invalid_row_of_each_file_is_reported():
    write_label_files(*[f"7 {BOX}\n8 {BOX}"] * 12)
    locations = [(problem.file, problem.line) for problem in get_load_error().problems]
    assert locations == [(f"{index}.txt", 1) for index in range(12)]


def test_oversized_label_file_is_rejected():
    write_label_files("")
    with Path("0.txt").open("wb") as file:
        file.truncate(MAX_LABEL_BYTES + 1)
    error = get_load_error()
    assert error.file == "0.txt" and "16 MB" in str(error)


@given(
    st.lists(
        st.tuples(st.integers(0, 1), *[st.floats(0, 1, width=32)] * 4), min_size=1, max_size=5
    ),
    st.sampled_from([(" ", "."), ("\t", ","), (";", ","), (",", "."), (" ", ",")]),
)
def test_any_rows_round_trip(rows, style):
    separator, decimal_mark = style
    lines = (separator.join(repr(v).replace(".", decimal_mark) for v in row) for row in rows)
    assert load_rows("\n".join(lines)) == [list(row) for row in rows]
