"""A Python function as the model."""

import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import darkmap

BOXES, SCORES, CLASS_IDS = [[10, 20, 50, 40], [0, 0, 5, 5]], [0.75, 0.25], [2, 0]


def create_constant_function(entry):
    return lambda images: [entry] * len(images)


def create_perfect_function():
    """Return a function that looks up the labels of each example image by its RGB pixels."""
    entries_by_pixels = {}
    for path in Path("cfg/shapes").glob("*.jpg"):
        pixels = np.asarray(Image.open(path).convert("RGB"))
        rows = np.array(path.with_suffix(".txt").read_text().split(), float).reshape(-1, 5)
        centres, sizes = rows[:, 1:3] * pixels.shape[1::-1], rows[:, 3:] * pixels.shape[1::-1]
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
        entries_by_pixels[pixels.tobytes()] = boxes, np.ones(len(rows)), rows[:, 0]

    def detect_perfectly(images):
        return [entries_by_pixels[image.tobytes()] for image in images]

    return detect_perfectly


def test_function_receives_rgb_images_and_returns_pixel_boxes(shapes):
    result = darkmap.evaluate(shapes[0], create_perfect_function(), iou_thresh=0.99)
    assert result.map == pytest.approx(1)
    assert (result.run["function"], result.run["nms_kind"]) == ("detect_perfectly", "none")


@pytest.mark.parametrize(
    "entry",
    [
        {"boxes": BOXES, "scores": SCORES, "labels": CLASS_IDS},
        (BOXES, SCORES, CLASS_IDS),
        np.column_stack([BOXES, SCORES, CLASS_IDS]),
        SimpleNamespace(xyxy=np.array(BOXES), confidence=SCORES, class_id=CLASS_IDS),
    ],
    ids=["mapping", "tuple", "array", "supervision"],
)
def test_each_return_form_gives_the_same_detections(entry, shapes):
    result = darkmap.evaluate(shapes[0], create_constant_function(entry))
    detections = result.detections.to_format("xyxy", result.truth.image_sizes)
    detections = detections[detections.image == 7]
    detections = detections[np.argsort(-detections.score)]
    np.testing.assert_allclose(detections.boxes, BOXES, atol=1e-4)
    assert (detections.score.tolist(), detections.class_id.tolist()) == (SCORES, CLASS_IDS)


def test_duplicates_are_not_suppressed_and_min_score_applies(shapes):
    function = create_constant_function(([[1, 2, 33, 47]] * 3, [0.9, 0.8, 1e-4], [1, 1, 1]))
    assert len(darkmap.evaluate(shapes[0], function).detections) == 3 * 48
    assert len(darkmap.evaluate(shapes[0], function, min_score=0.5).detections) == 2 * 48


def test_function_runs_on_the_calling_thread_in_batches(shapes):
    calls = []

    def record_call(images):
        calls.append((threading.get_ident(), len(images)))
        return [([], [], [])] * len(images)

    assert darkmap.evaluate(shapes[0], record_call, batch=20).map == 0
    assert calls == [(threading.get_ident(), size) for size in (20, 20, 8)]


def test_names_define_the_class_order(shapes):
    detect = create_perfect_function()

    def detect_in_reverse_order(images):
        return [(boxes, scores, 2 - class_ids) for boxes, scores, class_ids in detect(images)]

    names = ["triangle", "square", "circle"]
    assert darkmap.evaluate(shapes[0], detect_in_reverse_order, names=names).map == pytest.approx(1)


def test_function_runs_on_tiles(shapes):
    image_shapes = set()

    def record_shapes(images):
        image_shapes.update(image.shape for image in images)
        return [None] * len(images)

    darkmap.evaluate(shapes[0], record_shapes, tile=64)
    assert (64, 64, 3) in image_shapes


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda images: None, id="no-list"),
        pytest.param(lambda images: [], id="too-few-items"),
        pytest.param(lambda images: {"boxes": BOXES, "scores": SCORES}, id="one-mapping"),
        pytest.param(create_constant_function({"boxes": BOXES}), id="no-scores"),
        pytest.param(create_constant_function((BOXES, SCORES[:1], CLASS_IDS)), id="lengths"),
        pytest.param(create_constant_function((BOXES, CLASS_IDS, SCORES)), id="swapped-columns"),
        pytest.param(create_constant_function(([[9, 9, 2, 2]], [1], [0])), id="xywh"),
        pytest.param(create_constant_function(([[0, 0, np.nan, 2]], [1], [0])), id="nan"),
        pytest.param(create_constant_function(([[0.1, 0.1, 0.5, 1]], [1], [0])), id="normalized"),
    ],
)
def test_invalid_return_value_is_rejected(function, shapes):
    with pytest.raises(darkmap.DarkmapError, match="<lambda>") as raised:
        darkmap.evaluate(shapes[0], function)
    assert raised.value.kind == "invalid_argument"


def test_class_id_beyond_the_dataset_is_rejected(shapes):
    with pytest.raises(darkmap.DarkmapError, match="7"):
        darkmap.evaluate(shapes[0], create_constant_function((BOXES, SCORES, [0, 7])))


@pytest.mark.parametrize("options", [{"nms": 0.5}, {"size": 64}, {"engine": "opencv"}])
def test_model_option_is_inapplicable(options, shapes):
    with pytest.raises(darkmap.DarkmapError) as raised:
        darkmap.evaluate(shapes[0], create_constant_function(None), **options)
    assert raised.value.kind == "inapplicable_option"


def test_exception_of_the_function_propagates(shapes):
    with pytest.raises(ZeroDivisionError):
        darkmap.evaluate(shapes[0], lambda images: 1 / 0)


def test_every_feature_accepts_a_function(shapes):
    detect = create_perfect_function()
    comparison = darkmap.compare(shapes[0], *shapes[1:], detect)
    assert comparison.verdict == "better"
    assert "function" in darkmap.tune(shapes[0], detect).to_dict()["pipeline"]
    assert darkmap.audit(shapes[0], detect).findings == []
