"""The sources of a model's class names, and their precedence."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.alignment import raises_kind
from support.datasets import write_files

import darkmap
from darkmap import Detections, Truth
from darkmap.alignment import align, resolve_model_names
from darkmap.formats.dataset import Dataset, DatasetInfo
from darkmap.formats.raw_detections import ModelClasses, RawDetections
from darkmap.models.postprocessing import Postprocessing

MODEL = ModelClasses(2, file="net.cfg", line=7)
SIZES = np.array([[100.0, 100]])


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_dataset(format_name, names=("cat", "dog"), has_class_list=True):
    box_format = "yolo" if format_name in ("darknet", "ultralytics", "yolo") else "xyxy"
    truth = Truth(
        [0],
        [0],
        [[0.5, 0.5, 0.6, 0.6]],
        box_format=box_format,
        class_names=list(names),
        has_class_list=has_class_list,
    )
    info = DatasetInfo(path="data", format=format_name, has_model_class_order=box_format == "yolo")
    return Dataset(truth, "darknet", info=info)


@pytest.mark.parametrize("format_name", ["darknet", "ultralytics", "yolo"])
def test_yolo_class_lists_are_in_the_order_of_the_model(format_name):
    assert resolve_model_names(make_dataset(format_name), MODEL, {}) == []


@pytest.mark.parametrize(
    "dataset", [make_dataset("coco"), make_dataset("voc", has_class_list=False)]
)
def test_other_formats_need_the_names_of_the_model(dataset):
    with raises_kind("missing_class_names", r"--names .* net\.names"):
        resolve_model_names(dataset, MODEL, {})
    write_files({"net.names": "dog\ncat\n"})
    assert resolve_model_names(dataset, MODEL, {}) == ["dog", "cat"]
    onnx_model = replace(MODEL, names=["owl", "cat"])
    assert resolve_model_names(dataset, onnx_model, {}) == ["owl", "cat"]
    assert resolve_model_names(dataset, onnx_model, {"names": ["a", "b"]}) == ["a", "b"]


@pytest.mark.parametrize(
    ("format_name", "file_names", "expected"),
    [
        ("ultralytics", "dog\ncat", ["dog", "cat"]),
        ("ultralytics", "feline\nDog", []),
        ("ultralytics", "a\nb\nc", []),
        ("darknet", "dog\ncat", []),
    ],
)
def test_names_file_overrides_only_a_contradicting_yolo_list(format_name, file_names, expected):
    write_files({"net.names": file_names})
    assert resolve_model_names(make_dataset(format_name), MODEL, {}) == expected


def test_one_class_needs_no_names():
    model = ModelClasses(1, names=["person"])
    assert resolve_model_names(make_dataset("coco", ["pedestrian"]), model, {}) == []


def test_class_counts_must_agree():
    with raises_kind("class_count_mismatch", r"3 names, but net\.cfg:7 has classes=2"):
        resolve_model_names(make_dataset("darknet", "abc"), MODEL, {})
    with raises_kind("class_count_mismatch", "--names gives 1 name"):
        resolve_model_names(make_dataset("darknet"), MODEL, {"names": ["cat"]})
    with raises_kind("class_count_mismatch", "class 2"):
        resolve_model_names(make_dataset("yolo", "012", has_class_list=False), MODEL, {})
    write_files({"net.names": "cat\n"})
    with raises_kind("class_count_mismatch", r"net\.names gives 1 name"):
        resolve_model_names(make_dataset("coco"), MODEL, {})


@pytest.mark.parametrize("options", [{"rename": "cta=dog"}, {"classes": "cta"}])
def test_unknown_classes_in_options_fail_before_inference(options):
    with raises_kind("unknown_class", "'cta'"):
        resolve_model_names(make_dataset("darknet"), MODEL, options)


def test_ids_of_a_function_must_be_within_the_class_list():
    detections = Detections([0], [2], [[0.5, 0.5, 0.6, 0.6]], [0.9], box_format="yolo")
    raw_detections = RawDetections.from_model(detections, ModelClasses(None), SIZES)
    with raises_kind("class_count_mismatch", "class 2"):
        align(make_dataset("yolo"), raw_detections, {})
    unlisted = make_dataset("yolo", "0", has_class_list=False)
    assert align(unlisted, raw_detections, {}).truth.class_names == ["0", "1", "2"]


@pytest.mark.parametrize(("nms_threshold", "expected"), [(0.45, [0.75]), (0.9, [0.5, 0.75])])
def test_merged_classes_use_the_nms_threshold_of_the_model(nms_threshold, expected):
    boxes = [[0.5, 0.5, 0.6, 0.6], [0.5, 0.5, 0.6, 0.5]]
    detections = Detections([0, 0], [0, 1], boxes, [0.5, 0.75], box_format="yolo")
    model = replace(MODEL, postprocessing=Postprocessing(nms_threshold=nms_threshold))
    raw_detections = RawDetections.from_model(detections, model, SIZES)
    merged = align(make_dataset("darknet"), raw_detections, {"rename": "dog=cat"}).detections
    assert sorted(merged.score) == expected
    assert merged.boxes[merged.score.argmax()] == pytest.approx(boxes[1])


@pytest.mark.inference
def test_model_on_a_reordered_subset_of_its_classes(shapes):
    expected = darkmap.evaluate(*shapes)
    for file in Path("cfg/shapes").glob("*.txt"):
        rows = [row for row in file.read_text().splitlines() if row[0] != "1"]
        file.write_text("".join({"0": "1", "2": "0"}[row[0]] + row[1:] + "\n" for row in rows))
    write_files(
        {"two.names": "wedge\nCircle\n", "two.data": "valid=cfg/shapes.txt\nnames=two.names"}
    )
    files, names = ("two.data", *shapes[1:]), "cfg/shapes.names"
    with raises_kind("class_count_mismatch", "--names"):
        darkmap.evaluate(*files)
    with raises_kind("unmapped_class", "--rename triangle=wedge"):
        darkmap.evaluate(*files, names=names)
    result = darkmap.evaluate(*files, names=names, rename="triangle=wedge")
    assert [row.ap for row in result.classes] == [expected["triangle"].ap, expected["circle"].ap]
