"""Every layer and head keeps its detections through export."""

import numpy as np
import onnx
import pytest
from support.engines import parametrize_engines
from support.layer_cases import CASES, HEAD_CASES, create_case, format_headless_network
from support.networks import WEIGHTS_HEADER, format_head, parse_network

import darkmap
from darkmap.inference.detector import create_detector
from darkmap.models.darknet.model import load_darknet_model
from darkmap.models.onnx.model import load_onnx_model

pytestmark = pytest.mark.inference


def export_case(name, directory, **options):
    """Export the case `name`, and return the original model, the export and the image paths."""
    network, weights_data, image_paths = create_case(name, directory)
    weights_path, onnx_path = directory / "small.weights", directory / "small.onnx"
    weights_path.write_bytes(weights_data)
    darkmap.export(network.path, weights_path, onnx_path, **options)
    onnx.checker.check_model(onnx_path, full_check=True)
    return load_darknet_model(network, weights_path), load_onnx_model(onnx_path), image_paths


def assert_same_detections(original, exported, image_paths, engine):
    expected, actual = (
        create_detector(model, len(image_paths), engine=engine, device="cpu", threads=1)
        .detect(image_paths)
        .detections
        for model in (original, exported)
    )
    assert len(actual) == len(expected) > 0
    # A sum for each image and class is independent of the order of near-equal scores.
    expected_sums, actual_sums = np.zeros((2, len(image_paths), original.class_count, 5))
    for sums, detections in ((expected_sums, expected), (actual_sums, actual)):
        rows = np.column_stack([detections.score, detections.boxes * detections.score[:, None]])
        np.add.at(sums, (detections.image, detections.class_id), rows)
    np.testing.assert_allclose(actual_sums, expected_sums, rtol=1e-4, atol=1e-5)


@parametrize_engines(["opencv", "onnxruntime"])
@pytest.mark.parametrize("name", [name for name in CASES if name != "region-tree"])
def test_export_gives_the_original_detections(name, engine, tmp_path):
    assert_same_detections(*export_case(name, tmp_path), engine)


@pytest.mark.parametrize("name", ["two-scales", "reorg", "implicit", "gaussian"])
def test_batch_size_does_not_change_detections(name, tmp_path):
    original, exported, image_paths = export_case(name, tmp_path, batch=3)
    assert exported.fixed_batch_size == 3
    assert_same_detections(original, exported, image_paths, "opencv")


def test_tree_head_is_rejected_at_its_line(tmp_path):
    with pytest.raises(darkmap.DarkmapError) as raised:
        export_case("region-tree", tmp_path)
    assert raised.value.kind == "unsupported_head"
    assert HEAD_CASES["region-tree"].splitlines()[raised.value.line - 1] == "tree=small.tree"
    assert not (tmp_path / "small.onnx").exists()


def test_overflowing_box_size_stays_finite(tmp_path):
    network = parse_network(format_headless_network(format_head()), tmp_path)
    values = np.zeros(network.weight_count, "<f4")
    values[network.weight_offsets[1] + 2] = 200  # the bias of the first anchor's width
    (tmp_path / "small.weights").write_bytes(WEIGHTS_HEADER + values.tobytes())
    darkmap.export(network.path, tmp_path / "small.weights", tmp_path / "small.onnx")
    image_paths = create_case("plain", tmp_path)[2]
    detector = create_detector(load_onnx_model(tmp_path / "small.onnx"), 1, device="cpu")
    boxes = detector.detect(image_paths[:1]).detections.boxes
    assert np.isfinite(boxes).all() and boxes.max() > 1e6
