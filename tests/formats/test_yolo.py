"""A directory of YOLO labels, with no file that lists their images."""

import pytest
from support.datasets import (
    BOX,
    get_load_error,
    load_test_dataset,
    make_darknet_project,
    make_labelled_images,
    working_directory,  # noqa: F401
    write_files,
)

ROW = f"1 {BOX}\n"


@pytest.mark.parametrize(
    ("names_file", "path"),
    [
        ("set/valid/labels/classes.txt", "set/valid/labels"),
        ("set/valid/classes.txt", "set/valid"),
        ("set/obj.names", "set/valid/labels"),
        ("set/data.yaml", "set/valid"),
        ("set/data.yaml", "set"),
    ],
)
def test_class_names_are_found_near_the_labels(names_file, path):
    names = "names: [cat, dog]" if names_file.endswith("yaml") else "cat\ndog"
    write_files({"set/valid/images/a.jpg": "", "set/valid/labels/a.txt": ROW, names_file: names})
    truth = load_test_dataset(path).truth
    assert (truth.class_names, truth.image_paths) == (["cat", "dog"], ["set/valid/images/a.jpg"])


def test_classes_without_names_are_numbered():
    write_files({"set/a.txt": ROW, "set/README.txt": "Exported.", "set/train.txt": "a.jpg"})
    truth = load_test_dataset("set").truth
    assert (truth.class_names, truth.has_class_list) == (["0", "1"], False)


@pytest.mark.parametrize("path", ["set/labels/val", "set/labels/val/day", "set/val"])
def test_keypoint_shape_comes_from_the_yaml_file_above(path):
    write_files({f"{path}/a.txt": "0 .5 .5 .25 .25 .1 .1 .9 .9"})
    write_files({"set/data.yaml": "val: images/val\nnames: [a]\nkpt_shape: [2, 2]\n"})
    assert load_test_dataset(path).truth.boxes.tolist() == [[0.5, 0.5, 0.25, 0.25]]


@pytest.mark.parametrize(
    ("path", "images", "labels"),
    [
        ("set", "set/images", "set/labels"),
        ("set", "set/images", "set/Annotations"),
        ("set", "set", "set"),
        ("set", "set/images/val", "set/labels/val"),
        ("set/labels/val", "set/images/val", "set/labels/val"),
        ("set/val_labels", "set/val_images", "set/val_labels"),
        ("set/images/val", "set/images/val", "set/labels/val"),
        ("set/images", "set/images/val", "set/labels/val"),
        ("set/valid/images", "set/valid/images", "set/valid/labels"),
    ],
)
def test_nested_labels_and_background_images_are_evaluated(path, images, labels):
    stems = ["day/a", "night/a", "night/b", "indoor/c"]
    write_files({f"{images}/{stem}.jpg": "" for stem in stems})
    write_files({f"{labels}/{stem}.txt": ROW for stem in stems[:2]})
    truth = load_test_dataset(path).truth
    assert truth.image_paths[:2] == [f"{images}/day/a.jpg", f"{images}/night/a.jpg"]
    assert (len(truth.image_paths), truth.image.tolist()) == (4, [0, 1])


def test_image_directory_of_the_same_split_takes_precedence():
    write_files({"set/val_labels/1.txt": ROW, "set/val_images/1.jpg": "", "set/images/1.jpg": ""})
    assert load_test_dataset("set/val_labels").truth.image_paths == ["set/val_images/1.jpg"]


def test_missing_image_is_not_replaced_by_one_of_another_directory():
    write_files({"set/labels/day/a.txt": ROW, "set/labels/night/a.txt": ROW})
    write_files({"set/images/day/a.jpg": ""})
    assert load_test_dataset("set").missing_images == ["night/a"]


def test_labels_both_outside_and_inside_splits_are_ambiguous():
    write_files({"set/labels/a.txt": ROW, "set/labels/val/b.txt": ROW})
    assert get_load_error("set").kind == "ambiguous_input"


def test_nested_splits_are_never_merged():
    write_files(make_labelled_images("set/obj/train/a.jpg", "set/obj/valid/b.jpg"))
    write_files({"set/backup/yolo.weights": ""})
    assert get_load_error("set").kind == "ambiguous_input"


def test_subdirectory_with_a_data_file_is_read_through_that_file():
    write_files(make_darknet_project("a.jpg", directory="set/pets") | {"set/notes.md": ""})
    write_files(make_labelled_images("set/pets/a.jpg", "set/pets/training.jpg"))
    assert load_test_dataset("set").truth.image_paths == ["set/pets/a.jpg"]


def test_images_are_found_from_a_working_directory_inside_labels(monkeypatch):
    write_files({"labels/val/a.txt": ROW, "images/val/a.jpg": ""})
    monkeypatch.chdir("labels/val")
    assert load_test_dataset(".").truth.image_paths[0].endswith("/images/val/a.jpg")


def test_label_file_is_read_even_if_its_name_starts_like_a_document():
    write_files(make_labelled_images("set/a.jpg", "set/readme_screenshot.jpg"))
    assert len(load_test_dataset("set").truth) == 2


def test_labels_of_a_nested_dataset_are_counted():
    for directory in ("set", "set/batch2"):
        write_files({f"{directory}/images/a.jpg": "", f"{directory}/labels/a.txt": ROW})
    assert load_test_dataset("set").describe()["excluded"] == {"label file of a nested dataset": 1}


def test_project_with_its_data_file_in_cfg_is_read_through_that_file():
    write_files(make_darknet_project("data/obj/a.jpg", directory="set/cfg"))
    write_files(make_labelled_images("set/data/obj/a.jpg", "set/data/obj/training.jpg"))
    assert load_test_dataset("set").truth.image_paths == ["set/data/obj/a.jpg"]
