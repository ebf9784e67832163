"""One scene in every format and convention gives one mAP, or an error that names an option."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import writers
from support.alignment import format_rows

import darkmap
from darkmap import DarkmapError, Detections, Truth
from darkmap.formats import coco, voc
from darkmap.formats.names import COCO_IDS

IMAGE_SIZE = 640, 480
PIXEL_LAYOUTS = {"yolo": "cxcywh", "xyxyn": "xyxy", "ltwhn": "xywh"}  # by normalized layout
LAYOUTS = [*PIXEL_LAYOUTS.values(), *PIXEL_LAYOUTS]
NUMBERINGS = {"from-0": range(99), "from-1": range(1, 99), "coco": COCO_IDS}


def make_random_boxes(seed, class_count, recall):
    """Return 90 objects in 12 images, and detections whose FPs overlap no object."""
    random, image_count, object_count, fp_count = np.random.default_rng(seed), 12, 90, 60

    def make_boxes(count, left):
        corner = random.uniform([left, 0], [left + 200, 360], (count, 2))
        return np.hstack([corner, corner + random.uniform(20, 110, (count, 2))]).round(1)

    truth = Truth(
        np.arange(object_count) % image_count,
        random.permutation(object_count) % class_count,
        make_boxes(object_count, 0),
        class_names=[f"kind{index:02}" for index in range(class_count)],
        # In lexicographic order, an image's index differs from the number in its name.
        image_names=sorted(f"{number}.jpg" for number in range(1, image_count + 1)),
        image_sizes=np.tile(IMAGE_SIZE, (image_count, 1)),
    )
    detected = np.flatnonzero(random.random(object_count) < recall)
    tp_boxes = truth.boxes[detected] + random.uniform(-2, 2, (len(detected), 4))
    detections = Detections(
        np.append(truth.image[detected], np.arange(fp_count) % image_count),
        np.append(truth.class_id[detected], random.integers(0, class_count, fp_count)),
        np.vstack([tp_boxes.clip(0), make_boxes(fp_count, 320)]).round(1),
        random.permutation(len(detected) + fp_count) / 200 + 0.005,
    )
    return truth, detections


def convert_layout(boxes, layout):
    coordinates = boxes.to_format(PIXEL_LAYOUTS.get(layout, layout)).boxes
    return coordinates / np.tile(IMAGE_SIZE, 2) if layout in PIXEL_LAYOUTS else coordinates


def write_truth(directory, truth, truth_format):
    (directory / "images").mkdir()
    for name in truth.image_names:
        Image.new("L", IMAGE_SIZE).save(directory / "images" / name)
    path = directory / ("truth.json" if truth_format == "coco" else "labels")
    if truth_format == "coco":
        coco.write_coco_truth(path, truth)
    elif truth_format == "voc":
        voc.write_voc_truth(path, truth)
    elif truth_format == "yolo":
        writers.write_yolo_truth(path, truth)
    else:
        writers.write_text_truth(path, truth, truth_format)
    return path


def write_text_results(directory, truth, detections, layout, labels, *, is_score_last):
    directory.mkdir()
    for image, name in enumerate(truth.image_names):
        selected = detections[detections.image == image]
        columns = [selected.score, convert_layout(selected, layout)]
        table = np.column_stack(columns[::-1] if is_score_last else columns)
        rows = ([labels[id_], *row] for id_, row in zip(selected.class_id, table, strict=True))
        (directory / name).with_suffix(".txt").write_text(format_rows(rows))
    return directory


def write_coco_results(path, detections, image_ids, category_ids):
    boxes = convert_layout(detections, "xywh").tolist()
    rows = zip(detections.image, detections.class_id, boxes, detections.score, strict=True)
    results = [
        {
            "image_id": image_ids[image],
            "category_id": category_ids[id_],
            "bbox": box,
            "score": score,
        }
        for image, id_, box, score in rows
    ]
    path.write_text(json.dumps(results))
    return path


@settings(max_examples=120)
@given(
    seed=st.integers(0, 999),
    class_count=st.sampled_from([1, 3, 20]),
    recall=st.sampled_from([0, 0.3, 0.9]),
    truth_format=st.sampled_from(["coco", "voc", "yolo", "xyxy", "xywh", "cxcywh"]),
    layout=st.sampled_from([*LAYOUTS, "coco", "coco", "coco"]),
    numbering=st.sampled_from([*NUMBERINGS, "names"]),
    is_variant=st.booleans(),
    score_scale=st.sampled_from([1, 100]),
)
def test_any_convention_gives_the_same_map_or_an_error(
    tmp_path_factory,
    seed,
    class_count,
    recall,
    truth_format,
    layout,
    numbering,
    is_variant,
    score_scale,
):
    directory = tmp_path_factory.mktemp("scene")
    truth, detections = make_random_boxes(seed, class_count, recall)
    expected = darkmap.score(truth, detections, "darknet").map
    labels = NUMBERINGS.get(numbering, truth.class_names)
    if layout == "coco":
        image_ids = [int(name[:-4]) for name in truth.image_names] if is_variant else range(1, 13)
        results = write_coco_results(directory / "results.json", detections, image_ids, labels)
    else:
        # Plain pixels count as the other side's do, and VOC's count from 1.
        offset = truth_format == "voc" and layout not in PIXEL_LAYOUTS
        saved = replace(
            detections, boxes=detections.boxes + offset, score=detections.score * score_scale
        )
        results = write_text_results(
            directory / "results", truth, saved, layout, labels, is_score_last=is_variant
        )
    names = () if truth_format in ("coco", "yolo") else truth.class_names
    truth_path = write_truth(directory, truth, truth_format)
    try:
        result = darkmap.score(truth_path, results, "darknet", names=names)
    except DarkmapError as error:
        assert "--" in str(error)
        # A good detector resolves all ambiguity, unless both sides hold sizes of unknown layout.
        has_sizes = layout in ("xywh", "cxcywh", "ltwhn", "yolo")
        assert recall < 0.5 or (truth_format in ("xywh", "cxcywh") and has_sizes)
    else:
        assert result.map == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("random_column", ["boxes", "class_id"])
def test_poor_detector_in_the_default_convention_gets_its_score(tmp_path, seed, random_column):
    truth, detections = make_random_boxes(seed, 3, 0.9)
    random, count = np.random.default_rng(seed), len(detections)
    columns = {
        "boxes": make_random_boxes(seed + 100, 3, 0.9)[0].boxes[random.integers(0, 90, count)],
        "class_id": random.integers(0, 2, count),
    }
    detections = replace(detections, **{random_column: columns[random_column]})
    expected = darkmap.score(truth, detections, "coco").map
    coco.write_coco_truth(tmp_path / "truth.json", truth)
    results = write_coco_results(tmp_path / "results.json", detections, range(1, 13), [1, 2, 3])
    assert darkmap.score(tmp_path / "truth.json", results).map == pytest.approx(expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("score_column", ["second", "last"])
def test_options_are_obeyed_without_evidence(tmp_path, layout, score_column):
    truth, detections = make_random_boxes(0, 3, recall=0)
    coco.write_coco_truth(tmp_path / "truth.json", truth)
    is_score_last = score_column == "last"
    results = write_text_results(
        tmp_path / "results", truth, detections, layout, range(1, 4), is_score_last=is_score_last
    )
    options = {"boxes": layout, "score_column": score_column, "class_ids": "from-1"}
    result = darkmap.score(tmp_path / "truth.json", results, **options)
    actual, expected = (
        boxes[np.argsort(boxes.score)]
        for boxes in (result.detections.to_format("xyxy"), detections)
    )
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-9)
    assert actual.class_id.tolist() == expected.class_id.tolist()


@pytest.mark.parametrize("truth_layout", LAYOUTS)
@pytest.mark.parametrize("detection_layout", LAYOUTS)
def test_arrays_in_any_layout_give_the_same_map_or_an_error(truth_layout, detection_layout):
    truth, detections = make_random_boxes(1, 3, 0.9)
    truth_columns, detection_columns = (
        {"image": boxes.image, "labels": boxes.class_id, "boxes": convert_layout(boxes, layout)}
        for boxes, layout in ((truth, truth_layout), (detections, detection_layout))
    )
    arrays = truth_columns, detection_columns | {"score": detections.score}
    try:
        result = darkmap.score(*arrays, "voc12", image_sizes=truth.image_sizes)
    except DarkmapError as error:
        assert error.kind == "ambiguous_input"
        assert "xyxy" not in truth_layout + detection_layout
    else:
        assert result.map == pytest.approx(darkmap.score(truth, detections).map)


@pytest.mark.parametrize("layout", ["yolo", "xyxyn", "ltwhn"])
def test_normalized_boxes_with_class_names_and_a_trailing_percentage(tmp_path, layout):
    truth, detections = make_random_boxes(0, 3, 0.9)
    percentages = replace(detections, score=detections.score * 100)
    results = write_text_results(
        tmp_path / "results", truth, percentages, layout, truth.class_names, is_score_last=True
    )
    actual = darkmap.score(write_truth(tmp_path, truth, "xyxy"), results, "darknet")
    assert actual.map == pytest.approx(darkmap.score(truth, detections, "darknet").map, abs=1e-6)
