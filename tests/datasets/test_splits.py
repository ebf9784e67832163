from pathlib import Path

import pytest
from support import exports
from support.datasets import (
    BOX,
    get_load_error,
    load_test_dataset,
    make_darknet_project,
    make_labelled_images,
    working_directory,  # noqa: F401
    write_files,
)

from darkmap.datasets import find_training_overlap, load_training_split
from darkmap.errors import DarkmapError, ProblemList

SCENE, _ = exports.make_annotated_images(0)
CORNERS_XML = "<xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax>"
VOC_XML = f"<annotation><object><name>a</name><bndbox>{CORNERS_XML}</bndbox></object></annotation>"


def write_split_directories(*names):
    write_files(make_labelled_images(*(f"set/{name}/a.jpg" for name in names)))


@pytest.mark.parametrize(
    ("names", "valid", "expected_split"),
    [
        (["train", "valid", "test"], None, "valid"),
        (["train", "valid", "test"], "val", "valid"),
        (["train", "valid", "test"], "TEST", "test"),
        (["train", "valid", "test"], "set/test", "test"),
        (["Train", "Validation"], None, "Validation"),
        (["obj_train_data", "obj_valid_data"], None, "obj_valid_data"),
        (["test"], None, "test"),
        (["cats-train", "cats-val"], None, "cats-val"),
        (["Training Data", "Validation Data"], None, "Validation Data"),
        (["train_2020_a", "val_2020_a"], "train", "train_2020_a"),
        (["train", "holdout"], "holdout", "holdout"),
        (["val2014", "val2017"], "val2014", "val2014"),
    ],
)
def test_split_is_selected(names, valid, expected_split):
    write_split_directories(*names)
    dataset = load_test_dataset("set", valid=valid)
    assert dataset.truth.image_paths == [f"set/{expected_split}/a.jpg"]
    assert dataset.info.split == expected_split
    assert len(dataset.info.other_splits) == (0 if valid else len(names) - 1)


@pytest.mark.parametrize(
    ("names", "valid", "kind"),
    [
        (["train", "test"], None, "no_split"),
        (["train", "holdout"], None, "no_split"),
        (["train", "valid"], "test", "no_split"),
        (["val2017"], "val2014", "no_split"),
        (["val2014", "val2017"], None, "ambiguous_input"),
    ],
)
def test_missing_or_ambiguous_split_is_an_error(names, valid, kind):
    write_split_directories(*names)
    error = get_load_error("set", valid=valid)
    assert error.kind == kind
    assert all(word in str(error) for word in (*names, "--valid"))


def test_split_word_inside_one_directory_name_is_no_split():
    write_split_directories("airport", "train-station")
    assert len(load_test_dataset("set").truth.image_paths) == 2


@pytest.mark.parametrize("option", ["valid", "image_set"])
@pytest.mark.parametrize("selection", ["set/images/test", "some.txt"])
def test_images_of_another_split_select_that_split(option, selection):
    for split in ("val", "test"):
        write_files({f"set/images/{split}/1.jpg": "", f"set/labels/{split}/1.txt": f"0 {BOX}"})
    write_files({"some.txt": "set/images/test/1.jpg"})
    dataset = load_test_dataset("set", **{option: selection})
    assert dataset.truth.image_paths == ["set/images/test/1.jpg"]


def test_list_of_two_splits_with_separate_annotations_is_ambiguous():
    write_split_directories("valid", "test")
    write_files({"some.txt": "set/valid/a.jpg\nset/test/a.jpg"})
    assert get_load_error("set", valid="some.txt").kind == "ambiguous_input"


def test_exact_split_name_takes_precedence_over_a_path():
    write_files(make_darknet_project("a.jpg") | make_labelled_images("a.jpg", "valid/b.jpg"))
    assert load_test_dataset(valid="valid").truth.image_paths == ["a.jpg"]
    for path in ("./valid", Path("valid")):
        assert load_test_dataset(valid=path).truth.image_paths == ["valid/b.jpg"]


@pytest.mark.parametrize("option", ["valid", "image_set"])
def test_list_selects_from_all_splits_that_share_their_annotations(option):
    exports.export_voc(SCENE, "set")
    write_files({"some.txt": "training\n000\n"})
    dataset = load_test_dataset("set", **{option: "some.txt"})
    assert (dataset.truth.image_names, dataset.info.split) == (["000", "training"], None)


@pytest.mark.parametrize(
    ("export", "path"),
    [
        (exports.export_coco, "set/annotations/instances_val2017.json"),
        (exports.export_cvat_voc, "set/ImageSets/Main/val.txt"),
        (exports.export_roboflow_coco, "set/valid/_annotations.coco.json"),
        (exports.export_roboflow_ultralytics, "set/valid/labels"),
        (exports.export_ultralytics, "set/labels/val"),
    ],
)
def test_training_split_is_found_beside_the_file_of_one_split(export, path):
    export(SCENE)
    assert load_test_dataset(path).info.other_splits == []
    assert load_training_split(path).truth.image_names[0].removesuffix(".png") in (
        "000",
        "training",
    )
    assert "train" in load_training_split(path).truth.image_paths[0]


def test_training_split_name_takes_precedence_over_a_directory():
    exports.export_voc(SCENE, "set")
    write_files(make_labelled_images("train/other.jpg"))
    assert load_training_split("set", "train").truth.image_names == ["training"]
    assert load_training_split("set", "./train").truth.image_paths == ["train/other.jpg"]


@pytest.mark.parametrize("train", [None, "set/train"])
def test_training_images_need_no_labels(train):
    write_files(make_labelled_images("set/valid/a.jpg") | {"set/train/b.jpg": ""})
    truth = load_training_split("set", train).truth
    assert (truth.image_paths, len(truth)) == (["set/train/b.jpg"], 0)


def test_no_training_split_if_it_is_undeclared_or_evaluated():
    write_files(make_darknet_project("a.jpg") | make_labelled_images("a.jpg", "set/train/a.jpg"))
    assert load_training_split("obj.data") is None
    assert load_training_split("set") is None


@pytest.mark.parametrize("train", [None, "gone.txt"])
def test_missing_training_list_is_an_error(train):
    write_files(make_darknet_project("a.jpg") | make_labelled_images("a.jpg"))
    write_files({"obj.data": "names=obj.names\nvalid=valid.txt\ntrain=trian.txt"})
    with pytest.raises(DarkmapError) as caught:
        load_training_split("obj.data", train, problems=ProblemList())
    assert caught.value.kind == "missing_file"


def test_overlap_is_the_images_that_the_training_list_also_has():
    write_files(make_darknet_project("img/a.jpg", "img/b.jpg", "img/c.jpg"))
    write_files(make_labelled_images("img/a.jpg", "img/b.jpg", "img/c.jpg", "other/c.jpg"))
    write_files({"obj.data": "names=obj.names\nvalid=valid.txt\ntrain=train.txt"})
    assert find_training_overlap(load_test_dataset()) == []
    write_files({"train.txt": "img/a.jpg\n./img/b.jpg\nother/c.jpg\n", "other/c.txt": f"9 {BOX}"})
    assert find_training_overlap(load_test_dataset()) == ["img/a.jpg", "img/b.jpg"]


def test_overlap_of_voc_image_sets():
    exports.export_voc(SCENE, "set")
    write_files({"set/ImageSets/Main/train.txt": "training\n002\n"})
    assert find_training_overlap(load_test_dataset("set")) == ["set/JPEGImages/002.png"]


@pytest.mark.parametrize("directory", ["set", "set/ImageSets", "set/imagesets/main"])
@pytest.mark.parametrize("label_directory", ["labels", "Annotations"])
def test_lists_divide_a_directory_of_labels_into_splits(directory, label_directory):
    for stem in "ab":
        label = (".txt", f"0 {BOX}") if label_directory == "labels" else (".xml", VOC_XML)
        write_files({f"set/{label_directory}/{stem}{label[0]}": label[1]})
        write_files({f"set/images/{stem}.jpg": ""})
    write_files({f"{directory}/train.txt": "a", f"{directory}/val.txt": "./images/b.jpg"})
    assert load_test_dataset("set").truth.image_paths == ["set/images/b.jpg"]
    assert load_training_split("set").truth.image_paths == ["set/images/a.jpg"]


def test_annotation_files_of_different_splits_are_never_merged():
    write_files(
        {f"set/annotations/cats-{split}/{split}.xml": VOC_XML for split in ("train", "val")}
    )
    assert load_test_dataset("set").truth.image_names == ["val"]
    write_files({"set/annotations/a.xml": VOC_XML})
    assert get_load_error("set").kind == "ambiguous_input"


def test_valid_option_accepts_the_annotation_file_of_a_split():
    exports.export_coco(SCENE)
    dataset = load_test_dataset("set", valid="set/annotations/instances_train2017.json")
    assert dataset.info.split == "train2017"


def test_training_images_without_a_label_directory_are_a_split():
    write_files({"set/labels/val/a.txt": f"0 {BOX}", "set/images/train/b.jpg": ""})
    assert load_training_split("set").truth.image_paths == ["set/images/train/b.jpg"]


def test_training_sibling_has_the_same_other_words():
    write_split_directories("ants-train", "cats-train", "cats-val")
    assert load_training_split("set/cats-val").truth.image_paths == ["set/cats-train/a.jpg"]
