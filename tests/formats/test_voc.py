"""Pascal VOC annotations and results."""

import math

import pytest
from support.formats import get_corners, get_error, get_origin, load_files, score_files
from support.writers import DATUMARO_SOURCE, format_voc_object, write_tree

from darkmap.datasets import load_dataset

CORNERS = 11, 11, 51, 51
CAT = format_voc_object("cat", CORNERS)
DETECTIONS = {"a.txt": "cat .9 11 11 51 51"}


def format_xml(*elements):
    return "\n".join(["<annotation>", *elements, "</annotation>"])


def format_rotation(degrees):
    attribute = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    return f"<attributes>{attribute}</attributes>"


@pytest.mark.parametrize(
    ("header", "first_pixel"),
    [
        ("", 1),
        ("<source><database>Unknown</database></source>", 1),  # LabelImg
        (DATUMARO_SOURCE, 0),
        ("<database/><annotation/><image/>", 0),  # labelme2voc.py
    ],
)
def test_first_pixel_follows_the_exporter(tmp_path, header, first_pixel):
    dataset = load_files(tmp_path, {"a.xml": format_xml(header, CAT)})
    assert get_corners(dataset.truth) == [[edge - first_pixel for edge in CORNERS]]
    assert dataset.first_pixel == dataset.truth.first_pixel == first_pixel


def test_first_pixel_is_determined_for_each_file(tmp_path):
    files = {"a.xml": format_xml(CAT), "b.xml": format_xml(DATUMARO_SOURCE, CAT)}
    assert get_corners(load_files(tmp_path, files).truth) == [[10, 10, 50, 50], [*CORNERS]]


@pytest.mark.parametrize(
    "element",
    [
        format_voc_object("cat", (20, 40, 80, 60), format_rotation(90.0)),
        format_voc_object("cat", (40, 20, 60, 80), format_rotation(0.0) + "<angle>0</angle>"),
        "<object><name>cat</name><robndbox><cx>50</cx><cy>50</cy><w>60</w><h>20</h>"
        f"<angle>{math.pi / 2}</angle></robndbox></object>",
    ],
    ids=["cvat", "zero", "rolabelimg"],
)
def test_rotation_is_applied(tmp_path, element):
    dataset = load_files(tmp_path, {"a.xml": format_xml(DATUMARO_SOURCE, element)})
    assert get_corners(dataset.truth) == [[40, 20, 60, 80]]


@pytest.mark.parametrize(
    ("element", "keyword"),
    [
        (CAT.replace("11", "NaN"), "'NaN'"),
        (CAT.replace("11", "9" * 5000), "<xmin>"),
        (CAT.replace("51", "5"), "xmax < xmin"),
        (CAT.replace("cat", " "), "<name>"),
        (format_voc_object("cat", CORNERS, "<difficult>maybe</difficult>"), "<difficult>"),
        (format_voc_object("cat", CORNERS, "<angle>0.5</angle>"), "<angle>"),
        (format_voc_object("cat", CORNERS, "<bndbox/>"), "found 2"),
        (format_voc_object("cat", CORNERS, format_rotation("left")), "rotation"),
        ("<object><name>cat</name><polygon><pt/></polygon></object>", "LabelMe"),
    ],
    ids=range(9),
)
def test_invalid_object_is_reported_with_its_line(tmp_path, element, keyword):
    error = get_error(load_files, tmp_path, {"a.xml": format_xml(CAT, element)})
    assert get_origin(error) == ("bad_row", "a.xml", 3)
    assert keyword in str(error)


@pytest.mark.parametrize(
    ("text", "kind", "line"),
    [
        (format_xml(CAT)[:-3], "unreadable_file", 3),
        ("<settings/>", "invalid_file", None),
        (format_xml(f"<objects>{CAT}</objects>"), "invalid_file", 2),
    ],
    ids=range(3),
)
def test_invalid_file_beside_valid_ones(tmp_path, text, kind, line):
    error = get_error(load_files, tmp_path, {"a.xml": format_xml(CAT), "b.xml": text})
    assert get_origin(error) == (kind, "b.xml", line)


def test_location_of_a_box_skips_comments(tmp_path):
    dataset = load_files(tmp_path, {"a.xml": format_xml(CAT, f"<!--\n{CAT} -->", CAT)})
    location = dataset.get_location(1)
    assert (location.file, location.line, location.index) == (str(tmp_path / "a.xml"), 5, 1)


def test_parts_and_undecodable_bytes_are_skipped(tmp_path):
    part_xml = format_voc_object("head", (40, 40, 51, 51)).replace("object>", "part>")
    text = format_xml("<path>D:\\猫</path>", CAT.replace("<name>", f"{part_xml}<name>"))
    result = score_files(tmp_path, {"a.xml": text.encode("gbk")}, DETECTIONS)
    assert ([row.name for row in result.classes], result.hit_iou) == (["cat"], 1)


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "gb18030", "utf-16"])
def test_declared_encoding(tmp_path, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + format_xml(CAT.replace("cat", "café"))
    assert load_files(tmp_path, {"a.xml": text.encode(encoding)}).truth.class_names == ["café"]


def test_whitespace_in_a_class_name_is_normalized(tmp_path):
    elements = (CAT.replace("cat", name) for name in ("hot dog", " hot\xa0dog\n"))
    assert load_files(tmp_path, {"a.xml": format_xml(*elements)}).truth.class_names == ["hot dog"]


def test_tags_in_any_case(tmp_path):
    element = format_voc_object("cat", CORNERS, "<Difficult>1</Difficult>")
    files = {"a.xml": format_xml(element.replace("object>", "Object>"), CAT)}
    assert load_files(tmp_path, files).truth.difficult.tolist() == [True, False]


@pytest.mark.parametrize("directory", ["Annotations/", ""])
def test_nested_directories_are_part_of_the_image_name(tmp_path, directory):
    names = ["a", "day/a", "night/north/a"]
    dataset = load_files(tmp_path, {f"{directory}{name}.xml": format_xml(CAT) for name in names})
    assert sorted(dataset.truth.image_names) == names


@pytest.mark.parametrize(
    ("path", "options", "expected"),
    [("", {}, ["c"]), ("", {"valid": "train"}, ["a", "b"]), ("ImageSets/Main/test.txt", {}, ["d"])],
)
def test_image_sets_are_the_splits(tmp_path, path, options, expected):
    lists = {"train": "a\nb", "val": "c", "test": "d", "trainval": "a\nb\nc", "cat_val": "c  1"}
    files = {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    write_tree(tmp_path, files | {f"Annotations/{name}.xml": format_xml(CAT) for name in "abcd"})
    assert load_dataset(tmp_path / path, options).truth.image_names == expected


def test_subdirectories_named_after_splits(tmp_path):
    files = {f"Annotations/{name}.xml": format_xml(CAT) for name in ("train/a", "val/b")}
    assert load_files(tmp_path, files).truth.image_names == ["b"]


@pytest.mark.parametrize(
    "name",
    ["comp4_det_test_cat.txt", "comp4_1f-9c_det_val_cat.txt", "det_test_cat.txt", "run7cat.txt"],
)
def test_results_file_names(tmp_path, name):
    result = score_files(tmp_path, {"a.b.xml": format_xml(CAT)}, {name: "a 0.9 11 11 51 51"})
    assert result.hit_iou == 1


@pytest.mark.parametrize(
    ("files", "origin"),
    [
        ({"det_a_cat.txt": "", "det_b_cat.txt": ""}, ("ambiguous_input", "det_b_cat.txt", None)),
        ({"det_a_cat.txt": "a .9 30 30 9 9"}, ("bad_row", "det_a_cat.txt", 1)),
        ({"det_a_cat.txt": "\n.9 1 1 9 9"}, ("bad_row", "det_a_cat.txt", 2)),
    ],
)
def test_invalid_results(tmp_path, files, origin):
    error = get_error(score_files, tmp_path, {"a.xml": format_xml(CAT)}, files)
    assert get_origin(error) == origin
