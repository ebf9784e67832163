"""LabelMe's JSON files."""

import json

import pytest
from PIL import Image
from support.formats import get_corners, get_error, get_origin, load_files
from support.writers import write_tree

from darkmap.datasets import load_dataset


def make_shape(shape_type="rectangle", points=((10, 10), (50, 50)), **fields):
    return {"label": "cat", "points": points, "shape_type": shape_type, "group_id": None} | fields


def make_document(*shapes, image_path="a.jpg"):
    return {"shapes": shapes, "imagePath": image_path, "imageWidth": 100, "imageHeight": 100}


@pytest.mark.parametrize(
    "shape",
    [
        make_shape("rectangle", [[70, 30], [30, 70]]),
        make_shape("rectangle", [[30, 30], [70, 30], [70, 70], [30, 70]]),
        make_shape("polygon", [[30, 30], [70, 40], [50, 70]]),
        make_shape(None, [[30, 30], [70, 40], [50, 70]]),
        make_shape("oriented_rectangle", [[50, 30], [70, 50], [50, 70], [30, 50]]),
        make_shape("circle", [[50, 50], [62, 66]]),
        make_shape("mask", [[30, 30], [69, 69]]),
    ],
)
def test_shape_counts_as_its_bounding_box(tmp_path, shape):
    dataset = load_files(tmp_path, {"a.json": make_document(shape)})
    assert get_corners(dataset.truth) == [[30, 30, 70, 70]]


def test_single_file(tmp_path):
    write_tree(tmp_path, {f"{name}.json": make_document(make_shape()) for name in "ab"})
    assert load_dataset(tmp_path / "b.json").truth.image_names == ["b"]


def test_shapes_with_one_label_and_group_id_are_one_object(tmp_path):
    document = make_document(
        make_shape(group_id=0),
        make_shape(group_id=0, label="hat", difficult=True),
        make_shape("polygon", [[60, 10], [90, 10], [90, 20]], group_id=0),
        make_shape(),
    )
    dataset = load_files(tmp_path, {"a.json": document})
    assert get_corners(dataset.truth) == [[10, 10, 90, 50], *[[10, 10, 50, 50]] * 2]
    assert dataset.truth.difficult.tolist() == [False, True, False]
    assert [dataset.get_location(row).index for row in range(3)] == [0, 1, 3]


def test_excluded_shapes_and_files_are_counted(tmp_path, caplog):
    shapes = make_shape(), make_shape("point", [[1, 1]]), make_shape(label="__ignore__")
    files = {"a.json": make_document(*shapes), "b/c.json": make_document(), "results.json": []}
    dataset = load_files(tmp_path, files)
    assert (len(dataset.truth), dataset.truth.image_names) == (1, ["a", "b/c"])
    assert "1 point, 1 __ignore__" in caplog.text
    assert [exclusion.name for exclusion in dataset.exclusions] == [str(tmp_path / "results.json")]


@pytest.mark.parametrize(
    ("image_path", "image"),
    [
        ("D:\\old\\renamed.jpg", "labels/a.jpg"),
        ("photo.jpg", "labels/photo.jpg"),
        ("..\\photos\\a.jpg", "photos/a.jpg"),
    ],
)
def test_image_path_is_used_unless_it_is_stale(tmp_path, image_path, image):
    (tmp_path / image).parent.mkdir()
    Image.new("L", (100, 100)).save(tmp_path / image)
    files = {"labels/a.json": make_document(make_shape(), image_path=image_path)}
    [path] = load_files(tmp_path, files).truth.image_paths
    assert (tmp_path / image).samefile(path)


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (make_document(make_shape("spline")), "bad_row"),
        (make_document(make_shape(points=[[1, 1]])), "bad_row"),
        (make_document(make_shape(label="")), "bad_row"),
        (json.dumps(make_document(make_shape())).replace("50", "9" * 5000), "invalid_file"),
        (make_document(make_shape(points=[[1, 1], [2, "NaN"]])), "bad_row"),
        ({"imagePath": "b.jpg"}, "invalid_file"),
        ('{"version": "5', "truncated_file"),
        ("", "truncated_file"),
    ],
    ids=range(8),
)
def test_invalid_file_is_an_error(tmp_path, content, kind):
    files = {"a.json": make_document(make_shape()), "b.json": content}
    assert get_origin(get_error(load_files, tmp_path, files)) == (kind, "b.json", None)
