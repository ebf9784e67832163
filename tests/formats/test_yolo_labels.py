import pytest
from support.datasets import (
    BOX,
    create_symlink,
    load_test_dataset,
    make_darknet_project,
    make_labelled_images,
    working_directory,  # noqa: F401
    write_files,
)

from darkmap.formats.yolo_labels import get_label_path


@pytest.mark.parametrize(
    ("image", "label_file", "is_darknet_path"),
    [
        ("obj/a.jpg", "obj/a.txt", True),
        ("obj/a.jpg.14.jpg", "obj/a.jpg.14.txt", True),
        ("obj.jpg/a.JPEG", "obj.jpg/a.txt", True),
        ("voc/JPEGImages/a.jpg", "voc/labels/a.txt", True),
        ("coco/images/val2017/a.jpg", "coco/labels/val2017/a.txt", True),
        ("voc/JPEGImages/a.jpg", "voc/JPEGImages/a.txt", False),
        ("images/a.jpg", "labels/a.txt", False),
        ("Images/a.jpg", "Labels/a.TXT", False),
        ("images/set/images/val/a.jpg", "images/set/labels/val/a.txt", False),
    ],
)
def test_label_file_locations(image, label_file, is_darknet_path, caplog):
    write_files(make_darknet_project(image) | {image: "", label_file: f"1 {BOX}"})
    assert load_test_dataset().truth.class_id.tolist() == [1]
    assert ("where Darknet would not look" not in caplog.text) == is_darknet_path


def test_labels_directory_is_found_from_inside_images(monkeypatch):
    write_files(make_darknet_project() | {"images/a.jpg": "", "labels/a.txt": f"1 {BOX}"})
    monkeypatch.chdir("images")
    assert load_test_dataset("../obj.data", valid=".").truth.class_id.tolist() == [1]


@pytest.mark.parametrize(
    ("path", "expected_file"), [("obj.data", "images/a.txt"), ("data.yaml", "labels/a.txt")]
)
def test_label_path_of_the_format_takes_precedence_with_warning(path, expected_file, caplog):
    write_files(make_darknet_project("images/a.jpg") | make_labelled_images("images/a.jpg"))
    write_files({"labels/a.txt": f"1 {BOX}", "data.yaml": "val: images\nnames: [cat, dog]"})
    dataset = load_test_dataset(path)
    assert (dataset.get_label_file(0), dataset.exclusions) == (expected_file, [])
    assert f"two label files; using {expected_file}" in caplog.text


@pytest.mark.parametrize(("fork", "expected_class_id"), [("alexeyab", 0), ("hank", 1)])
def test_only_the_hank_fork_follows_a_link_to_its_label_file(fork, expected_class_id):
    write_files(make_darknet_project("a.jpg") | make_labelled_images("real/a.jpg", class_id=1))
    write_files({"a.txt": f"0 {BOX}"})
    create_symlink("a.jpg", "real/a.jpg")
    assert load_test_dataset(fork=fork).truth.class_id.tolist() == [expected_class_id]


@pytest.mark.parametrize("directory", ["images", "labels"])
def test_new_label_file_follows_the_existing_ones(directory):
    images = ["images/x/a.jpg", "images/x/b.jpg", "images/y/c.jpg"]
    write_files(make_darknet_project(*images) | dict.fromkeys(images, ""))
    write_files({f"{directory}/x/a.txt": f"0 {BOX}"})
    dataset = load_test_dataset()
    expected_paths = [f"{directory}/{stem}.txt" for stem in ("x/a", "x/b", "y/c")]
    assert [get_label_path(image, dataset) for image in range(3)] == expected_paths
