import json
import shutil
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

import darkmap
from darkmap.datasets import load_dataset, require_images
from darkmap.errors import DarkmapError, ProblemList

SCENE, _ = exports.make_annotated_images(0)


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("gone.data", "unreadable_file"),
        ("model.cfg", "invalid_argument"),
        ("valid.txt", "invalid_argument"),
        ("photos/a.jpg", "invalid_argument"),
        ("notes.md", "unsupported_format"),
        ("photos", "unsupported_format"),
    ],
)
def test_path_that_is_not_a_dataset_is_rejected(path, kind):
    write_files({"model.cfg": "[net]", "valid.txt": "photos/a.jpg\n", "notes.md": "To do"})
    write_files({"photos/a.jpg": ""})
    error = get_load_error(path)
    assert (error.kind, error.file) == (kind, path)


def test_summary_names_the_selected_one_of_two_annotation_files(caplog):
    exports.export_cvat_xml(SCENE)
    write_files({"set/instances.json": exports.format_coco(SCENE)})
    assert load_test_dataset("set").describe()["file"] == "set/annotations.xml"
    assert "annotations.xml, split Validation" in caplog.text


@pytest.mark.parametrize(
    "export", [exports.export_cvat_darknet, exports.export_cvat_coco, exports.export_cvat_xml]
)
def test_export_without_images_loads_until_they_are_required(export):
    export(SCENE)
    for image in Path("set").rglob("*.png"):
        image.unlink()
    dataset = load_test_dataset("set")
    assert len(dataset.truth.image_names) == len(SCENE)
    with pytest.raises(DarkmapError, match="--images") as caught:
        require_images(dataset)
    assert caught.value.kind == "missing_image"
    exports.write_images("photos", SCENE)
    assert load_test_dataset("set", images="photos").truth.image_paths[0] == "photos/000.png"


def test_images_option_is_rejected_if_the_dataset_has_image_paths():
    exports.export_darknet(SCENE)
    assert get_load_error("set", images="set/obj").kind == "inapplicable_option"


@pytest.mark.parametrize("export", [exports.export_darknet, exports.export_ultralytics])
def test_image_sizes_option_is_rejected_if_the_labels_state_no_sizes(export):
    export(SCENE)
    assert get_load_error("set", image_sizes_from="labels").kind == "inapplicable_option"


def test_missing_images_are_not_taken_from_another_split():
    exports.export_cvat_coco(SCENE)
    Path("set/images/Validation/000.png").unlink()
    assert load_test_dataset("set").missing_images == ["000.png"]
    assert load_test_dataset("set").describe()["excluded"] == {}
    dataset = load_test_dataset("set", skip_unreadable=True)
    assert dataset.describe()["excluded"] == {"missing image": 1}
    assert (dataset.truth.image_names[0], dataset.image_ids[0]) == ("001.png", 1)
    assert dataset.get_location(0).index == len(SCENE[0].objects)


def test_unannotated_images_are_counted(caplog):
    exports.export_roboflow_voc(SCENE)
    Path("set/valid/002.xml").unlink()
    assert load_test_dataset("set").describe()["excluded"] == {"unannotated image": 1}
    assert "set/valid/002.png" in caplog.text


def test_images_of_another_split_are_not_counted_as_unannotated():
    exports.write_images("set/images", SCENE)
    write_files({"set/val.json": exports.format_coco(SCENE[:1])})
    write_files({"set/train.json": exports.format_coco(SCENE[1:])})
    dataset = load_test_dataset("set")
    assert (dataset.truth.image_paths, dataset.exclusions) == (["set/images/000.png"], [])


def test_dataset_is_found_in_the_only_subdirectory():
    exports.export_ultralytics(SCENE)
    write_files({"citation.bib": ""})
    assert load_test_dataset(".").info.file == Path("set/things.yaml")


def test_only_subdirectory_with_annotations_is_read_and_two_are_ambiguous():
    exports.write_images("set/images", SCENE)
    write_files({"set/export/result.json": exports.format_coco(SCENE)})
    assert load_test_dataset("set").truth.image_paths[0] == "set/images/000.png"
    write_files({"set/old/result.json": exports.format_coco(SCENE)})
    assert get_load_error("set").kind == "ambiguous_input"


def test_images_of_a_fiftyone_export_are_found():
    exports.write_images("set/data", SCENE)
    write_files({"set/labels.json": exports.format_coco(SCENE)})
    assert load_test_dataset("set").truth.image_paths[0] == "set/data/000.png"


def test_collected_problems_have_their_locations():
    write_files(make_darknet_project("a.jpg", "gone.jpg") | make_labelled_images("a.jpg"))
    write_files({"a.txt": f"0 {BOX}\n\n7 {BOX}\n0 .5\n1 {BOX}\n", "orphan.txt": f"0 {BOX}"})
    dataset = load_dataset("obj.data", problems=(problems := ProblemList()))
    assert sorted((p.kind, p.file, p.line) for p in problems) == [
        ("bad_row", "a.txt", 3),
        ("bad_row", "a.txt", 4),
        ("label_without_image", "orphan.txt", None),
        ("missing_image", "valid.txt", 2),
    ]
    assert dataset.get_location(1)[:2] == ("a.txt", 5)
    assert dataset.get_list_entry(0) == ("valid.txt", 1)


def test_every_missing_image_is_collected_if_most_are_missing():
    exports.export_label_studio_coco(SCENE)
    for image in sorted(Path("set/images").iterdir())[1:]:
        image.unlink()
    load_dataset("set", problems=(problems := ProblemList()))
    assert [problem.kind for problem in problems] == ["missing_image"] * (len(SCENE) - 1)


@pytest.mark.parametrize("text", ["a\nc\n", "# two\nday/c.jpg\nA.JPG\nA.JPG\n", "a -1\nc  1\n"])
def test_image_set_selects_images(text):
    names = ["day/a.jpg", "day/b.jpg", "day/c.jpg"]
    write_files(make_darknet_project(*names) | make_labelled_images(*names) | {"some.txt": text})
    dataset = load_test_dataset(image_set="some.txt").select_images([1])
    assert (dataset.truth.image_paths, dataset.get_label_file(0)) == (["day/c.jpg"], "day/c.txt")
    assert dataset.selection == (names, (), [2])


@pytest.mark.parametrize(
    ("text", "kind", "line"),
    [
        ("", "invalid_file", None),
        ("b\nz\n", "unknown_image", 2),
        ("a\n", "ambiguous_input", 1),
        ("b\nb.jpg\n", "ambiguous_input", 2),
        ("train/b.jpg\n", "ambiguous_input", 1),
    ],
)
def test_image_set_that_does_not_match_is_rejected(text, kind, line):
    names = ["val/a.jpg", "val/b.jpg", "night/a.jpg"]
    write_files(make_darknet_project(*names) | make_labelled_images(*names) | {"some.txt": text})
    error = get_load_error(image_set="some.txt")
    assert (error.kind, error.file, error.line) == (kind, "some.txt", line)


@pytest.mark.inference
def test_json_names_the_format_split_and_file(cli, shapes):
    dataset = json.loads(cli("map", *shapes, "--json", "-").out)["run"]["dataset"]
    assert dataset == {"format": "darknet", "split": "valid", "file": shapes[0], "excluded": {}}


@pytest.mark.inference
@pytest.mark.parametrize("report", ["cfg/shapes", "cfg/shapes/report"])
def test_own_output_is_never_read_as_data(shapes, report):
    darkmap.evaluate(*shapes).save_report(report)
    write_files({"cfg/shapes/watch/history.jsonl": "", "cfg/shapes/watch/chart.png": ""})
    archive = shutil.make_archive("set", "zip", "cfg/shapes")
    for path, valid in ((shapes[0], "cfg/shapes"), ("cfg/shapes", None), (archive, None)):
        assert len(load_test_dataset(path, valid=valid).truth.image_paths) == 48
