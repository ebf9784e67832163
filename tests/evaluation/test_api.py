"""`evaluate`, `score`, `Evaluator`, and the flat metrics of a Result."""

import pickle
import re
from pathlib import Path

import pytest

import darkmap
from darkmap import DarkmapError

pytestmark = pytest.mark.inference


def test_model_files_can_be_keywords(shapes):
    data, cfg, weights = shapes
    expected = darkmap.evaluate(*shapes).to_dict()
    assert darkmap.evaluate(data=data, cfg=cfg, weights=weights).to_dict() == expected
    assert darkmap.evaluate(data, cfg, weights=weights).to_dict() == expected
    assert darkmap.Evaluator(data, cfg).evaluate(weights).to_dict() == expected


def test_evaluator_and_result_can_be_pickled(shapes):
    data, cfg, weights = shapes
    evaluator = darkmap.Evaluator(data, cfg)
    result = evaluator.evaluate(weights)
    evaluator_copy, result_copy = pickle.loads(pickle.dumps((evaluator, result)))
    assert evaluator_copy.evaluate(weights).to_dict() == result_copy.to_dict() == result.to_dict()


def test_problems_of_model_and_dataset_are_reported_together(shapes):
    with pytest.raises(DarkmapError) as raised:
        darkmap.evaluate("missing.data", "missing.cfg", shapes[2])
    assert {problem.file for problem in raised.value.problems} == {"missing.data", "missing.cfg"}


@pytest.mark.parametrize("name", ["last.weights", "yolo.conv.29"])
def test_weights_before_their_cfg_are_rejected(shapes, name):
    Path(name).write_bytes(Path(shapes[2]).read_bytes())
    with pytest.raises(DarkmapError, match="the order is data, cfg, weights") as raised:
        darkmap.evaluate(shapes[0], name, shapes[1])
    assert raised.value.file == name


def test_misspelled_keyword_is_rejected(shapes):
    with pytest.raises(TypeError, match="did you mean iou_thresh"):
        darkmap.evaluate(*shapes, iou_tresh=0.7)


def test_inapplicable_keyword_is_rejected(shapes):
    result = darkmap.evaluate(*shapes)
    for call_with_inapplicable_option in (
        lambda: darkmap.evaluate(*shapes, class_ids="from-1"),
        lambda: darkmap.evaluate(*shapes, boxes="xywh"),
        lambda: darkmap.Evaluator(*shapes[:2], scores="raw"),
        lambda: darkmap.score(result.truth, result.detections, nms=0.3),
    ):
        with pytest.raises(DarkmapError) as raised:
            call_with_inapplicable_option()
        assert raised.value.kind == "inapplicable_option"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("thresh", "0.5"),
        ("iou_thresh", [0.5, 0.75]),
        ("points", "11"),
        ("max_detections", "10"),
        ("protocol", 7),
        ("classes", 1),
        ("device", 0),
        ("batch", "4"),
        ("threads", 1.5),
        ("nms", "0.5"),
        ("thresholds", 0.5),
    ],
)
def test_option_of_wrong_type_is_named(shapes, name, value):
    with pytest.raises(DarkmapError, match=name) as raised:
        darkmap.evaluate(*shapes, **{name: value})
    assert raised.value.kind == "invalid_option"


def test_classes_can_be_a_generator(shapes):
    result = darkmap.evaluate(*shapes, classes=(name for name in ["square"]))
    assert [row.name for row in result.classes] == ["square"]


def test_flat_metrics_have_distinct_valid_keys_and_no_undefined_values():
    boxes = [[0, 0, 10, 10], [20, 20, 30, 30]]
    truth = darkmap.Truth([0, 0], [0, 1], boxes, class_names=["a/b", "a?b", "unlabeled"])
    metrics = darkmap.score(truth, darkmap.Detections([0], [0], boxes[:1], [0.1])).to_metrics(
        "val/"
    )
    assert all(re.fullmatch(r"val/[\w /-]+", key) for key in metrics)
    assert {type(value) for value in metrics.values()} == {float}
    assert [value for key, value in metrics.items() if key.startswith("val/ap/")] == [1, 0]
    assert (metrics["val/map"], metrics["val/map_50"], metrics["val/fn"]) == (0.5, 0.5, 2)
    assert "val/precision" not in metrics


@pytest.mark.parametrize(
    "options",
    [{"valid": "test"}, {"image_set": "a.txt"}, {"images": "img"}, {"image_sizes_from": "images"}],
)
def test_dataset_file_options_are_rejected_for_arrays(options):
    boxes = [[10, 10, 50, 50]]
    with pytest.raises(DarkmapError) as raised:
        darkmap.score({"boxes": boxes}, {"boxes": boxes, "score": [0.9]}, **options)
    assert raised.value.kind == "inapplicable_option"


def test_ragged_image_sizes_are_rejected():
    boxes = [[10, 10, 50, 50]]
    with pytest.raises(DarkmapError, match="image_sizes"):
        darkmap.score({"boxes": boxes}, {"boxes": boxes, "score": [1]}, image_sizes=[[9, 9], [9]])


def test_evaluator_requires_a_cfg_path(shapes):
    with pytest.raises(DarkmapError, match="cfg must be"):
        darkmap.Evaluator(shapes[0], None)
