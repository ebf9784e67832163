"""COCO annotation files."""

import json

import pytest
from support.formats import (
    COCO_RESULT,
    get_corners,
    get_error,
    get_origin,
    load_files,
    make_coco_truth,
    score_files,
)

from darkmap.datasets import load_dataset
from darkmap.errors import ProblemList

RESULTS = {"results.json": [COCO_RESULT]}
WIDE_BOX = {"bbox": [20, 40, 60, 20]}
MASK = {"counts": [0, 4], "size": [2, 2]}


def load_document(directory, document):
    return load_files(directory, {"instances.json": document})


@pytest.mark.parametrize(
    "document",
    [
        make_coco_truth({}, {"image_id": 7}, {"category_id": 7}),
        make_coco_truth(images=[{"id": 1, "file_name": 1}]),
        make_coco_truth({"bbox": [], "segmentation": [[10, 10, 50, 10, 30, 50]]}),
        make_coco_truth({"bbox": ["10", "10", "40", "40.0"], "iscrowd": "0", "area": "1600"}),
        make_coco_truth({"attributes": [], "rotation": 0, "angle": None}),
        make_coco_truth({"attributes": {"rotation": 0.0, "occluded": False, "colour": [1]}}),
        json.dumps(make_coco_truth()).encode("utf-16"),
    ],
)
def test_irregular_files_that_have_one_interpretation(tmp_path, document):
    assert score_files(tmp_path, {"truth.json": document}, RESULTS).map == 1


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"attributes": {"rotation": 90.0}}, [40, 20, 60, 80]),
        ({"attributes": {"rotation": "270"}, "segmentation": []}, [40, 20, 60, 80]),
        ({"attributes": {"rotation": 90}, "segmentation": [[45, 25, 55, 75]]}, [40, 20, 60, 80]),
        # A rotated ellipse, whose bbox already encloses its mask or polygon.
        ({"attributes": {"rotation": 90}, "segmentation": MASK}, [20, 40, 80, 60]),
        ({"attributes": {"rotation": 90}, "segmentation": [[20, 40, 80, 60]]}, [20, 40, 80, 60]),
    ],
)
def test_cvat_rotation_is_applied_once(tmp_path, fields, expected):
    dataset = load_document(tmp_path, make_coco_truth(WIDE_BOX | fields))
    assert get_corners(dataset.truth) == [expected]
    assert "rotation" in dataset.notes["coco"]


@pytest.mark.parametrize(
    "fields",
    [
        {"bbox": [1, 2, 3, 4, 0.5]},
        {"bbox": None},
        {"bbox": [1, "NaN", 3, 4]},
        {"bbox": [], "segmentation": MASK},
        {"angle": 0.5},
        {"rotation": "left"},
        {"attributes": {"rotation": "left"}},
    ],
)
def test_box_that_cannot_be_determined_is_rejected(tmp_path, fields):
    error = get_error(load_document, tmp_path, make_coco_truth({}, fields))
    assert get_origin(error) == ("bad_row", "instances.json", None)
    assert "annotations[1]" in str(error)


@pytest.mark.parametrize(
    "annotations",
    [
        [{"iscrowd": 1}],
        [{}, {"iscrowd": 1, "segmentation": MASK, "attributes": {"occluded": False}}],
    ],
)
def test_iscrowd_that_may_mean_a_mask_is_rejected(tmp_path, annotations):
    error = get_error(load_document, tmp_path, make_coco_truth(*annotations))
    assert error.kind == "ambiguous_input"
    assert "iscrowd" in str(error)


def test_crowd_beside_objects_is_kept(tmp_path):
    dataset = load_document(tmp_path, make_coco_truth({}, {"iscrowd": 1, "segmentation": MASK}))
    assert dataset.truth.crowd.tolist() == [False, True]


@pytest.mark.parametrize(
    ("fields", "protocol", "missed_count"),
    [
        ({"ignore": 1}, "voc12", 0),
        ({"ignore": 1}, "coco", 1),  # pycocotools overwrites the flag
        ({"difficult": True}, "voc12", 0),
        ({"attributes": {"difficult": "true"}}, "voc12", 0),
        ({"attributes": {"difficult": "false"}}, "voc12", 1),
    ],
)
def test_ignore_and_difficult_flags(tmp_path, fields, protocol, missed_count):
    truth = {"truth.json": make_coco_truth({}, {"bbox": [60, 60, 20, 20]} | fields)}
    assert score_files(tmp_path, truth, RESULTS, protocol=protocol).fn == missed_count


@pytest.mark.parametrize(
    ("document", "kind"),
    [
        ([COCO_RESULT], "swapped_arguments"),
        (make_coco_truth({"image_id": 2}), "unknown_id"),
        (make_coco_truth({}, {"image_id": "1"}), "unknown_id"),
        (make_coco_truth(images=[{"id": 1}, {"id": 1}]), "duplicate_id"),
        (make_coco_truth(images=[{"id": 1, "neg_category_ids": []}]), "unsupported_format"),
        (json.dumps(make_coco_truth())[:-9], "truncated_file"),
        (json.dumps(make_coco_truth()).replace('"id": 1', '"id": ' + "9" * 5000), "invalid_file"),
        (json.dumps(make_coco_truth()).replace("40", "9" * 5000), "invalid_file"),
        (make_coco_truth(annotations=[{"image_id": 1, "caption": "a cat"}]), "unsupported_format"),
    ],
    ids=range(9),
)
def test_invalid_document(tmp_path, document, kind):
    error = get_error(score_files, tmp_path, {"truth.json": document}, RESULTS)
    assert get_origin(error) == (kind, "truth.json", None)


def test_deep_nesting_is_an_error(tmp_path):
    error = get_error(load_document, tmp_path, '{"images": [], "info": ' + "[" * 1_000_000)
    assert error.kind in ("limit_exceeded", "truncated_file")  # depending on the stack size


@pytest.mark.parametrize(
    ("ids", "reason"), [([0], "id 0"), ([5, 5], "share an id"), ([1, 2], None)]
)
def test_ids_that_pycocotools_misreads_are_reported(tmp_path, caplog, ids, reason):
    score_files(tmp_path, {"truth.json": make_coco_truth(*({"id": id_} for id_ in ids))}, RESULTS)
    notes = [message for message in caplog.messages if "pycocotools may" in message]
    assert [reason in note for note in notes] == ([True] if reason else [])


def test_location_of_a_box_counts_invalid_annotations(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(make_coco_truth({"bbox": [1]}, {"id": 42})))
    problems = ProblemList()
    location = load_dataset(tmp_path / "a.json", problems=problems).get_location(0)
    assert (location.index, location.annotation_id) == (1, 42)
    assert [problem.kind for problem in problems if problem.kind == "bad_row"] == ["bad_row"]


@pytest.mark.parametrize(
    ("validation_file", "other_files"),
    [
        ("result.json", ["notes.json"]),
        ("annotations/instances_val2017.json", ["annotations/instances_train2017.json"]),
        ("annotations/instances_Validation.json", ["annotations/captions_Validation.json"]),
        ("val_annotations.json", ["train_annotations.json", "test.json"]),
        ("valid/_annotations.coco.json", ["train/_annotations.coco.json"]),
    ],
)
def test_validation_file_is_selected_in_a_directory(tmp_path, validation_file, other_files):
    files = {name: {} if "notes" in name else make_coco_truth() for name in other_files}
    dataset = load_files(tmp_path, files | {validation_file: make_coco_truth({}, {})})
    assert len(dataset.truth) == 2


def test_directory_with_two_candidates_is_an_error(tmp_path):
    error = get_error(
        load_files, tmp_path, {"a.json": make_coco_truth(), "b.json": make_coco_truth()}
    )
    assert error.kind == "no_split"
