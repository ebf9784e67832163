"""Class numberings: predictions never improve their own score."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image
from support.alignment import (
    IMAGE_SIZE,
    format_rows,
    make_xywh,
    make_xyxy,
    make_yolo,
    raises_kind,
    write_coco_pair,
    write_text_pair,
)
from support.datasets import working_directory, write_files  # noqa: F401

import darkmap
from darkmap import DarkmapError, Detections, Result, Truth
from darkmap.formats.names import COCO_IDS
from darkmap.scoring import PROTOCOLS

PETS = {1: "cat", 2: "dog", 3: "owl"}
NAMES = list(PETS.values())


def write_yolo_labels(class_ids, names=NAMES):
    rows = format_rows([class_id, *make_yolo(cell)] for cell, class_id in enumerate(class_ids))
    write_files({"labels/1.txt": rows, "labels/classes.txt": "\n".join(names)})
    Image.new("L", (IMAGE_SIZE, IMAGE_SIZE)).save("labels/1.png")
    return "labels"


def write_yolo_results(class_ids):
    return write_text_pair(
        [], ([id_, *make_yolo(cell), 0.05] for cell, id_ in enumerate(class_ids))
    )[1]


def make_image_lists(truth_ids, detection_ids):
    boxes = [make_xyxy(cell) for cell in range(len(truth_ids))]
    detections = {"boxes": boxes, "labels": detection_ids, "scores": [0.05] * len(boxes)}
    return [{"boxes": boxes, "labels": truth_ids}], [detections]


def score_with_accumulator(labels, predictions, names):
    accumulator = darkmap.Accumulator(names=names)
    accumulator.update(*make_image_lists(labels.tolist(), predictions.tolist()))
    return accumulator.compute()


def score_coco(labels, predictions, names, first_id):
    categories = dict(enumerate(names, start=first_id))
    ids = ((column + first_id).tolist() for column in (labels, predictions))
    return darkmap.score(*write_coco_pair(categories, *ids), "voc12")


def score_yolo_against_coco(labels, predictions, names):
    truth, _ = write_coco_pair(dict(enumerate(names, start=1)), (labels + 1).tolist(), [])
    return darkmap.score(truth, write_yolo_results(predictions), "voc12")


# Each takes class indices, and writes them in its format's convention.
SCORERS = {
    "arrays": lambda labels, predictions, _: darkmap.score(*make_image_lists(labels, predictions)),
    "accumulator": score_with_accumulator,
    "coco from 0": lambda *arguments: score_coco(*arguments, first_id=0),
    "coco from 1": lambda *arguments: score_coco(*arguments, first_id=1),
    "coco from 5": lambda *arguments: score_coco(*arguments, first_id=5),
    "yolo against coco": score_yolo_against_coco,
    "yolo": lambda labels, predictions, names: darkmap.score(
        write_yolo_labels(labels, names), write_yolo_results(predictions), "voc12"
    ),
}


@st.composite
def draw_confusions(draw):
    """Draw the objects of each class, the class that a model calls them, and how often it does."""
    class_count = draw(st.integers(2, 5))
    counts = st.lists(st.sampled_from([0, 1, 4, 30]), min_size=class_count, max_size=class_count)
    offset, class_ids = draw(st.sampled_from([-1, 1])), st.integers(0, class_count - 1)
    shift = np.clip(np.arange(class_count) + offset, 0, class_count - 1).tolist()
    mapping = st.just(shift) | st.lists(class_ids, min_size=class_count, max_size=class_count)
    return draw(counts.filter(any)), draw(mapping), draw(st.sampled_from([0.3, 0.9, 1]))


@pytest.mark.parametrize("scorer", SCORERS)
@settings(max_examples=40)
@given(confusion=draw_confusions())
@example(confusion=([0, 30], [0, 0], 1))
@example(confusion=([30, 0], [1, 1], 1))
@example(confusion=([0, 30, 30], [0, 0, 1], 1))
def test_class_confusion_never_raises_map(scorer, confusion):
    object_counts, mapping, rate = confusion
    names = [f"class{index}" for index in range(len(mapping))]
    labels = np.repeat(np.arange(len(mapping)), object_counts)
    is_confused = np.random.default_rng(0).random(len(labels)) < rate
    predictions = np.where(is_confused, np.array(mapping)[labels], labels)
    image, boxes = labels * 0, [*map(make_xyxy, range(len(labels)))]
    expected = Result.from_boxes(
        Truth(image, labels, boxes, class_names=names),
        Detections(image, predictions, boxes, image + 0.05),
        PROTOCOLS["voc12"],
    )
    try:
        result = SCORERS[scorer](labels, predictions, names)
    except DarkmapError as error:
        assert error.kind in ("ambiguous_class_ids", "class_order_mismatch")
        assert scorer not in ("arrays", "accumulator")
        assert expected.map < 1
    else:
        assert result.map == pytest.approx(expected.map)


@pytest.mark.parametrize("first_id", [0, 1])
@pytest.mark.parametrize(("label", "prediction"), [(0, 1), (1, 0), (1, 2), (2, 1)])
def test_one_confused_class_never_selects_a_numbering(first_id, label, prediction):
    """COCO results have no convention for labels without category ids."""
    _, results = write_coco_pair({}, [], [prediction + first_id] * 30)
    try:
        result = darkmap.score(write_yolo_labels([label] * 30), results)
    except DarkmapError as error:
        assert error.kind == "ambiguous_class_ids"
    else:
        assert result.map == 0


def test_valid_category_ids_are_rejected_if_another_numbering_fits_far_better():
    files = write_coco_pair(PETS, [2, 3] * 10, [1, 2] * 10)
    with raises_kind("ambiguous_class_ids", "--class-ids from-0 .* --class-ids category"):
        darkmap.score(*files)
    assert darkmap.score(*files, class_ids="from-0").map == pytest.approx(1)
    assert darkmap.score(*files, class_ids="category").map == 0


def test_explicit_numbering_of_text_is_obeyed_when_a_shift_fits_better():
    truth, _ = write_coco_pair(PETS, [1] * 20, [])
    results = write_yolo_results([1] * 20)
    with raises_kind("ambiguous_class_ids"):
        darkmap.score(truth, results)
    assert darkmap.score(truth, results, class_ids="from-0").map == 0


def test_one_misclassified_object_is_an_fp():
    assert darkmap.score(*write_coco_pair(PETS, [2], [1])).map == 0


def test_two_classes_select_a_numbering_where_the_convention_cannot_hold(caplog):
    assert darkmap.score(*write_coco_pair(PETS, [1, 2] * 3, [0, 1] * 3)).map == pytest.approx(1)
    assert caplog.text.count("reading class ids counted from 0") == 1


def test_only_valid_numbering_needs_no_evidence(caplog):
    result = darkmap.score(write_yolo_labels([2]), write_yolo_results([3]))
    assert result["owl"].ap == 1
    assert "reading class ids counted from 1" in caplog.text


def test_unambiguous_ids_log_no_numbering(caplog):
    darkmap.score(*write_coco_pair(PETS, [1, 2, 3], [1, 2, 3]))
    assert "class ids" not in caplog.text


def test_results_from_0_are_not_read_as_the_only_category():
    """Class 1 of a detector with 80 classes is not the category with id 1."""
    with raises_kind("ambiguous_class_ids"):
        darkmap.score(*write_coco_pair({1: "person"}, [1] * 10, [0] * 10 + [1, 17]))


@pytest.mark.parametrize("ids", [COCO_IDS, range(80), range(1, 81)])
def test_80_classes_in_any_numbering(ids):
    categories = {id_: f"class{id_}" for id_ in range(1, 81)}
    files = write_coco_pair(categories, [1, 12, 80] * 2, [ids[0], ids[11], ids[79]] * 2)
    assert darkmap.score(*files).map == pytest.approx(1)


def test_missing_twelfth_class_does_not_select_the_gaps_of_coco():
    labels = write_yolo_labels(range(20), [f"part{index}" for index in range(20)])
    _, results = write_coco_pair({}, [], [id_ if id_ != 12 else None for id_ in range(1, 21)])
    assert darkmap.score(labels, results).map == pytest.approx(0.95)


@pytest.mark.parametrize(("ids", "expected"), [([1, -1], 1), ([1, 18], 1), ([None, 18], 0)])
def test_unknown_categories_are_ignored(caplog, ids, expected):
    assert darkmap.score(*write_coco_pair({1: "cat"}, [1], ids)).map == pytest.approx(expected)
    assert f"ignoring 1 class that the ground truth lacks: '{ids[1]}'" in caplog.text


@pytest.mark.parametrize("root", ["kite", "__background__"])
def test_root_category_is_no_class(root):
    assert darkmap.score(*write_coco_pair({0: root, 1: "kite"}, [1], [1]), "darknet").map == 1


def test_unused_category_0_may_be_a_root_that_text_does_not_count():
    truth, _ = write_coco_pair({0: "pets", 1: "cat", 2: "dog"}, [1, 2], [])
    for ids in ([0, 1], [1, 2]):
        assert darkmap.score(truth, write_yolo_results(ids)).map == pytest.approx(1)


def test_ids_outside_every_numbering_are_rejected():
    with raises_kind("invalid_class_ids", "from 1 to 9, but there are 3 classes"):
        darkmap.score(write_yolo_labels([0, 1]), write_yolo_results([1, 9]))
    with raises_kind("invalid_class_ids", "--class-ids from-1 is invalid"):
        darkmap.score("labels", write_yolo_results([0, 1]), class_ids="from-1")


def test_ids_need_names_if_the_ground_truth_has_no_class_list():
    files = write_text_pair([["cat", *make_xyxy(0)]], [[0, 0.05, *make_xyxy(0)]])
    with raises_kind("missing_class_names", "--names"):
        darkmap.score(*files)
    assert darkmap.score(*files, names=["cat"]).map == 1


def test_ids_in_another_order_need_names():
    files = write_coco_pair({1: "cat", 2: "dog"}, [1, 2] * 10, [1, 0] * 10)
    with raises_kind("class_order_mismatch", "--names"):
        darkmap.score(*files, class_ids="from-0")
    assert darkmap.score(*files, names=["dog", "cat"]).map == pytest.approx(1)


def test_renaming_one_id_does_not_confirm_the_others():
    files = write_coco_pair({1: "car", 2: "person"}, [1, 2] * 30, [3, 1] * 30 + [2])
    with raises_kind("class_order_mismatch"):
        darkmap.score(*files, rename="3=car")


@pytest.mark.parametrize("categories", [{5: "cat", 9: "dog"}, {1: "cat", 2: "dog"}])
def test_category_ids_still_apply_when_names_are_given(categories):
    ids = list(categories)[:1]
    files = write_coco_pair(categories, ids, ids)
    assert darkmap.score(*files, names=["cat", "dog"]).map == pytest.approx(1)


@pytest.mark.parametrize("names", [["1", "3", "2"], ["10", "20", "50"], ["2", "1", "0"]])
def test_numeric_names_that_results_state_are_names(names):
    files = write_coco_pair(dict(enumerate(names, 1)), [2], [2], category_name=names[1])
    assert darkmap.score(*files)[names[1]].ap == pytest.approx(1)


def test_numeric_labels_in_text_can_be_names():
    truth, _ = write_coco_pair({1: "1", 2: "3", 3: "2"}, [1, 2, 3] * 2, [])
    assert darkmap.score(truth, write_yolo_results([1, 3, 2] * 2)).map == pytest.approx(1)


@pytest.mark.parametrize("names", [[*"1234567890"], ["0", "1", "10", *"23456789"]])
def test_yolo_ids_are_indices_even_if_the_names_are_digits(names):
    rows = [[cell, *make_yolo(cell)] for cell in range(10)]
    files = write_text_pair(rows, [[*row, 0.05] for row in rows])
    assert darkmap.score(*files, names=names).map_present == 1


@pytest.mark.parametrize(
    ("truth_ids", "detection_ids", "numbering"),
    [
        ([0, 1, 2], [1, 2, 3], "from-1"),
        ([1, 2, 3], [0, 1, 2], "after-background"),
        ([0, 11, 79], [1, 13, 90], "coco"),
    ],
)
def test_array_ids_are_renumbered_only_on_request(truth_ids, detection_ids, numbering):
    arrays = make_image_lists(truth_ids * 20, detection_ids * 20)
    assert darkmap.score(*arrays).map == 0
    assert darkmap.score(*arrays, class_ids=numbering).map == 1


def test_array_ids_beside_a_coco_file_are_category_ids():
    truth, _ = write_coco_pair(PETS, [1, 2, 3] * 4, [])
    detections = {"image": [1], "boxes": [*map(make_xywh, range(12))], "score": [0.05] * 12}
    result = darkmap.score(truth, detections | {"labels": [1, 2, 3] * 4}, boxes="xywh")
    assert result.map == pytest.approx(1)
    with raises_kind("invalid_class_ids", "class_ids='from-0'"):
        darkmap.score(truth, detections | {"labels": [0, 1, 2] * 4}, boxes="xywh")
