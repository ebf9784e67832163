"""Evaluation of ONNX models, from the file to the mAP."""

import numpy as np
import onnx
import pytest
from support.engines import parametrize_engines
from support.onnx_models import (
    ULTRALYTICS_METADATA,
    build_constant_model,
    write_constant_model,
)

import darkmap
from darkmap.inference.engines import ENGINES

pytestmark = pytest.mark.inference

# Two boxes of class 1 with an IoU of 2/3, in a 64x64 input.
RAW_OUTPUT = {"output0": np.array([[32, 32, 64, 12, 0, 0.75, 0], [32, 32, 64, 8, 0, 0.5, 0]]).T}


@parametrize_engines(["opencv", "onnxruntime", "openvino"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("batch_axis", [1, 5, "batch"])
def test_ultralytics_boxes_are_restored_to_each_image(engine, dtype, batch_axis, shapes):
    options = {"dtype": dtype, "input_shape": (batch_axis, 3, 64, 64)}
    path = write_constant_model("model.onnx", RAW_OUTPUT, ULTRALYTICS_METADATA, **options)
    result = darkmap.evaluate(shapes[0], path, engine=engine)
    detections = result.detections[result.detections.score == 0.75]
    assert (len(result.detections), set(detections.class_id)) == (2 * 48, {1})
    sizes = result.truth.image_sizes
    resized_sizes = np.ceil(sizes * (64 / sizes.max(axis=1, keepdims=True))).clip(max=64)
    np.testing.assert_allclose(detections.boxes[:, 2:], [64, 12] / resized_sizes, rtol=1e-5)
    offsets = (64 - resized_sizes) // 2
    np.testing.assert_allclose(detections.boxes[:, :2], (32 - offsets) / resized_sizes, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected_count"),
    [({}, 2), ({"nms": 0.6}, 1), ({"min_score": 0.6}, 1), ({"nms_kind": "greedynms"}, 2)],
)
def test_options_override_the_family_defaults(options, expected_count, shapes):
    path = write_constant_model("model.onnx", RAW_OUTPUT, ULTRALYTICS_METADATA)
    result = darkmap.evaluate(shapes[0], path, **options)
    assert len(result.detections) == 48 * expected_count
    assert result.run.items() >= options.items()


def test_metadata_names_are_matched_to_the_dataset(shapes):
    metadata = ULTRALYTICS_METADATA | {"names": {0: "square", 1: "triangle", 2: "circle"}}
    result = darkmap.evaluate(shapes[0], write_constant_model("model.onnx", RAW_OUTPUT, metadata))
    assert {result.truth.class_names[i] for i in result.detections.class_id} == {"triangle"}


def test_end_to_end_model_keeps_duplicates_and_rejects_nms_options(cli, shapes):
    outputs = {"output0": [[1, 2, 33, 47, 0.9, 2]] * 301 + [[0] * 6]}
    write_constant_model("model.onnx", outputs, ULTRALYTICS_METADATA | {"end2end": True})
    assert len(darkmap.evaluate(shapes[0], "model.onnx").detections) == 48 * 300
    assert cli("map", shapes[0], "model.onnx", "--nms", 0.5).error.kind == "inapplicable_option"


def test_graph_that_no_engine_can_run_names_the_file(cli, shapes):
    proto = build_constant_model(RAW_OUTPUT, ULTRALYTICS_METADATA)
    proto.graph.node[1].op_type = "EfficientNMS_TRT"
    onnx.save(proto, "model.onnx")
    run = cli("map", shapes[0], "model.onnx")
    assert (run.status, run.error.kind, run.error.file) == (2, "engine_failed", "model.onnx")


def test_non_finite_output_names_the_file(cli, shapes):
    write_constant_model("model.onnx", {"output0": np.full((7, 2), np.nan)}, ULTRALYTICS_METADATA)
    error = cli("map", shapes[0], "model.onnx").error
    assert (error.kind, error.file) == ("non_finite_output", "model.onnx")


def test_quantized_model_without_onnx_runtime_names_the_package(cli, corpus, monkeypatch):
    monkeypatch.setattr(ENGINES["onnxruntime"], "is_installed", lambda: False)
    run = cli("map", corpus / "coco206/obj.data", corpus / "onnx/yolo11n-int8.onnx")
    assert run.error.kind == "missing_dependency"
    assert "pip install onnxruntime" in run.err


@parametrize_engines(["onnxruntime"])
def test_quantized_yolo11_matches_the_ultralytics_validator(engine, corpus):
    """Integer kernels differ between processors, which requires the wide tolerance."""
    paths = corpus / "coco206/obj.data", corpus / "onnx/yolo11n-int8.onnx"
    metrics = darkmap.evaluate(*paths, protocol="ultralytics").to_dict()
    assert metrics["run"]["engine"] == engine
    actual = metrics["map_by_iou"]["0.5"], metrics["map_50_95"]
    assert actual == pytest.approx((0.421960, 0.296836), abs=5e-3)


def test_hank_export_matches_its_weights_only_with_the_cfg(corpus):
    data, stem = corpus / "coco206/obj.data", corpus / "onnx/seeded"
    cfg, weights, export = (stem.with_suffix(suffix) for suffix in (".cfg", ".weights", ".onnx"))
    counts = [
        len(darkmap.evaluate(data, *model, fork="hank").detections)
        for model in ((cfg, weights), (cfg, export), (export,))
    ]
    assert counts == pytest.approx([5669, 5669, 5597], abs=2)
