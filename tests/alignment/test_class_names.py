"""Classes that are matched by name, and the options `names` and `rename`."""

import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.alignment import (
    format_rows,
    make_xyxy,
    make_yolo,
    raises_kind,
    write_coco_pair,
    write_text_pair,
)
from support.datasets import working_directory, write_files  # noqa: F401

import darkmap
from darkmap import DarkmapError, Detections
from darkmap.alignment.class_names import format_rename, parse_rename


def score_labels(truth_labels, detection_labels, **options):
    """Score one image whose cell n has the nth label of each list, or no box for None."""
    truth_rows, detection_rows = (
        [
            [label, *score, *make_xyxy(cell)]
            for cell, label in enumerate(labels)
            if label is not None
        ]
        for labels, score in ((truth_labels, []), (detection_labels, [0.9]))
    )
    return darkmap.score(*write_text_pair(truth_rows, detection_rows), **options)


@pytest.mark.parametrize("names", [["dog", "owl", "cat"], {0: "dog", 2: "cat", 1: "owl"}])
def test_names_describe_the_detector_not_the_ground_truth(names):
    files = write_text_pair(
        [[0, *make_yolo(0)], [1, *make_yolo(1)]],
        [[class_id, *make_yolo(cell), 0.05] for cell, class_id in enumerate([2, 0, 1])],
    )
    write_files({"truth/classes.txt": "cat\ndog\n"})
    result = darkmap.score(*files, names=names)
    assert [(row.name, row.ap) for row in result.classes] == [("cat", 1), ("dog", 1)]


def test_names_dictionary_with_a_gap_is_rejected():
    with raises_kind("invalid_option", "0 to 1"):
        score_labels(["cat"], [0], names={0: "cat", 2: "dog"})


def test_names_match_regardless_of_case_separators_and_voc_synonyms():
    assert score_labels(["hot_dog", "sofa"], ["Hot Dog", "couch"]).map == 1


def test_class_that_only_the_detector_has_is_ignored(caplog):
    result = score_labels(["cat", "dog"], ["cat", None, "owl"])
    assert (result.map, result.fp) == (0.5, 0)
    assert "ignoring 1 class that the ground truth lacks: 'owl'" in caplog.text


def test_unmapped_class_on_undetected_objects_suggests_a_rename():
    labels = ["cat", "hot dog"], ["cat", "sausage"]
    with raises_kind("unmapped_class", "--rename 'sausage=hot dog'"):
        score_labels(*labels)
    assert score_labels(*labels, rename="sausage=hot dog").map == 1
    assert score_labels(*labels, classes="cat").map == 1
    with raises_kind("unmapped_class", "--rename 18=dog,17=cat"):
        darkmap.score(*write_coco_pair({1: "dog", 2: "cat"}, [1, 2], [18, 17, 1]))


def test_one_misclassified_box_does_not_suggest_a_rename():
    result = score_labels(["cat"] * 30 + ["horse"], [0] * 30 + [1], names=["cat", "cow", "horse"])
    assert result.map == pytest.approx(0.5)


def test_suggested_rename_works_for_names_with_separators():
    files = write_coco_pair({1: "a=b, c"}, [1], [7], category_name="ring, hoop")
    with pytest.raises(DarkmapError) as raised:
        darkmap.score(*files)
    [rename] = shlex.split(re.search("--rename (.*); if", str(raised.value))[1])
    assert darkmap.score(*files, rename=rename).map == pytest.approx(1)


NAMES = st.text("ab,= ", min_size=1).map(str.strip).filter(bool)


@given(st.dictionaries(NAMES, NAMES))
def test_rename_round_trip(rename):
    assert parse_rename(format_rename(rename.items())) == rename


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"rename": "car"}, "invalid_option", "OLD=NEW"),
        ({"rename": "a=b,a=c"}, "invalid_option", "'a'"),
        ({"rename": "car=vehicel"}, "unknown_class", "did you mean vehicle"),
        ({"rename": "Car=vehicle"}, "unknown_class", "did you mean car"),
        ({"rename": "vehicle=car", "names": ["car"]}, "unknown_class", "car=vehicle"),
    ],
)
def test_invalid_rename_is_rejected(options, kind, message):
    with raises_kind(kind, message):
        score_labels(["vehicle"], ["car"], **options)


@pytest.mark.parametrize(
    "rename", ["car=vehicle, truck=vehicle", {"car": "vehicle", "truck": "vehicle"}]
)
def test_several_classes_can_be_renamed_to_one(rename):
    assert score_labels(["vehicle"] * 2, ["car", "truck"], rename=rename).map == 1


def test_merged_classes_go_through_nms():
    """The truck on the first car is suppressed, so it cannot suppress the second car."""
    rows = [["car", 0.9, 0, 0, 40, 40], ["truck", 0.8, 8, 0, 48, 40], ["car", 0.7, 20, 0, 60, 40]]
    other_rows = [["car", 0.6, 20, 0, 60, 41], ["dog", 0.5, 0, 0, 40, 40]]
    files = write_text_pair([["vehicle", 0, 0, 40, 40], ["dog", 0, 0, 40, 40]], rows + other_rows)
    result = darkmap.score(*files, rename="car=vehicle,truck=vehicle")
    assert sorted(result.detections.score) == [0.5, 0.6, 0.7, 0.9]


def test_names_and_rename_apply_to_arrays():
    boxes = [make_xyxy(0), make_xyxy(1)]
    options = {"names": ["dog", "car"], "rename": "car=vehicle"}
    truth = [{"boxes": boxes, "labels": ["vehicle", "dog"]}]
    detections = [{"boxes": boxes, "labels": [1, 0], "scores": [0.9, 0.8]}]
    assert darkmap.score(truth, detections, **options).map == 1
    truth_file, _ = write_coco_pair({1: "vehicle", 2: "dog"}, [1, 2], [])
    detections = Detections([0, 0], [1, 0], boxes, [0.9, 0.8])
    assert darkmap.score(truth_file, detections, "voc12", **options).map == 1


def test_labels_that_differ_in_case_merge_unless_the_detector_has_both():
    assert len(score_labels(["cat", "Cat"], ["cat", "cat"]).classes) == 1
    assert len(score_labels(["cat", "Cat"], ["cat", "Cat"]).classes) == 2
    assert score_labels(["a", "A"], ["a", "a"]).map == 0.5


def test_classes_with_one_name_are_distinguished_by_id():
    categories = {1: "crane", 2: "owl", 3: "crane"}
    files = write_coco_pair(categories, [1, 3], [1, 3], category_name="crane")
    assert darkmap.score(*files).map == pytest.approx(1)
    write_text_pair([], [["crane", 0.05, *make_xyxy(0)]])
    with raises_kind("duplicate_class_name", "'crane'"):
        darkmap.score(files[0], "results")


def test_missing_voc_results_file_is_named():
    truth, _ = write_text_pair([["cat", *make_xyxy(0)], ["dog", *make_xyxy(1)]], [])
    write_files({"voc/comp4_det_test_cat.txt": format_rows([[1, 0.05, *make_xyxy(0)]])})
    with raises_kind("missing_file", r"comp4_det_test_dog\.txt"):
        darkmap.score(truth, "voc")
    assert darkmap.score(truth, "voc", classes="cat").map == 1
