"""The options `size`, `nms`, `nms_kind`, `min_score` and `tile`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.engines import assert_same_detections

import darkmap
from darkmap.inference.detector import create_detector
from darkmap.models.darknet.model import load_darknet_model

pytestmark = pytest.mark.inference


def add_head_keys(cfg_path, keys):
    """Add the lines `keys` to every [yolo] section of the file at `cfg_path`."""
    Path(cfg_path).write_text(Path(cfg_path).read_text().replace("[yolo]", f"[yolo]\n{keys}"))


# The output of AlexeyAB's Darknet, with the cfg edited and its NMS constant changed.
@pytest.mark.parametrize(
    ("size", "nms", "head_keys", "expected"),
    [
        ("160x128", 0.45, "", (0.923168, 888, 178, 53)),
        ("96", 0.3, "", (0.768486, 636, 143, 63)),
        ("128x96", 0.6, "", (0.885160, 971, 159, 82)),
        ("192X112", 0.9, "", (0.732092, 2040, 154, 326)),
        ("127x95", 0.1, "", (0.815780, 398, 157, 37)),
        ("160x128", 0.3, "nms_kind=diounms\nbeta_nms=0.5", (0.921913, 914, 178, 55)),
    ],
)
def test_size_and_nms_reproduce_darknet(cli, shapes, size, nms, head_keys, expected):
    add_head_keys(shapes[1], head_keys)
    result = json.loads(cli("map", *shapes, "--size", size, "--nms", nms, "--json", "-").out)
    metrics = result["map"], result["detections"], result["darknet"]["tp"], result["darknet"]["fp"]
    assert metrics == pytest.approx(expected, abs=1e-6)
    assert result["run"]["nms"] == nms


@pytest.mark.parametrize(
    ("size", "nms", "expected_map", "detection_count"),
    [(160, 0.3, 0.295886, 4521), ((288, 192), 0.6, 0.384458, 12076)],
)
def test_size_and_nms_reproduce_darknet_for_a_region_head(
    corpus, monkeypatch, size, nms, expected_map, detection_count
):
    monkeypatch.chdir(corpus / "voc100")
    model_paths = "../models/region-voc.cfg", "../models/region-voc.weights"
    result = darkmap.evaluate("obj.data", *model_paths, size=size, nms=nms)
    assert result.map == pytest.approx(expected_map, abs=1e-4)
    assert len(result.detections) == pytest.approx(detection_count, abs=2)


@pytest.mark.parametrize(("cfg_kind", "nms_kind"), [("default", "greedynms"), ("greedynms", "iou")])
def test_nms_kind_equals_the_same_key_in_the_cfg(shapes, image_paths, cfg_kind, nms_kind):
    def run_with_cfg_kind(kind, **options):
        Path("edited.cfg").write_text(Path(shapes[1]).read_text())
        add_head_keys("edited.cfg", f"nms_kind={kind}")
        model = load_darknet_model("edited.cfg", shapes[2])
        return create_detector(model, 48, **options).detect(image_paths)

    actual = run_with_cfg_kind(cfg_kind, nms_kind=nms_kind)
    assert_same_detections(actual, run_with_cfg_kind(nms_kind.replace("iou", "default")))
    assert len(actual.detections) != len(run_with_cfg_kind(cfg_kind).detections)
    assert actual.detector.describe()["nms_kind"] == nms_kind


@pytest.mark.parametrize(("lower", "higher"), [(0, 0.005), (0.005, 0.25), (0.5, 0.995), (0.9, 1)])
def test_higher_min_score_removes_exactly_the_lower_scores(model, image_paths, lower, higher):
    all_scores, actual_scores = (
        create_detector(model, 8, min_score=min_score).detect(image_paths[:8]).detections.score
        for min_score in (lower, higher)
    )
    assert len(actual_scores) < len(all_scores)
    assert np.array_equal(np.sort(actual_scores), np.sort(all_scores[all_scores > higher]))


def test_result_records_the_pipeline(cli, shapes):
    output = cli("map", *shapes, "--nms-kind", "diounms", "--min-score", 0.1, "--json", "-").out
    run = json.loads(output)["run"]
    assert (run["resize"], run["nms_kind"], run["min_score"]) == ("darknet", "diounms", 0.1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"size": "128x96", "nms": 0.45, "tile": False, "nms_kind": "iou", "min_score": 0.005}, {}),
        ({"size": 96, "nms": 1}, {"size": "96x96", "nms": 1}),
        ({"nms_kind": "diounms", "min_score": 0}, {"nms_kind": "diounms", "min_score": 0}),
        ({"size": 64, "tile": True}, {"size": "64x64", "tile": "64x64", "tile_overlap": 0.5}),
        ({"tile": (640, 480), "tile_overlap": 0}, {"tile": "640x480", "tile_overlap": 0}),
    ],
)
def test_non_default_options_omit_the_defaults(model, options, expected):
    assert create_detector(model, 48, **options).non_default_options == expected


@pytest.mark.parametrize(
    "options",
    [
        {"size": "96,128"},
        {"size": 96.5},
        {"size": True},
        {"tile": 0},
        {"nms": 0},
        {"nms": float("nan")},
        {"nms_kind": "none"},
        {"min_score": 25},
        {"min_score": "0.1"},
        {"tile_overlap": 20, "tile": True},
        {"engine": "tensorrt"},
        {"device": "gpu"},
    ],
)
def test_invalid_value_is_rejected(model, options):
    with pytest.raises(darkmap.DarkmapError, match=f"^{next(iter(options))} must") as raised:
        create_detector(model, 48, **options)
    assert raised.value.kind == "invalid_option"


@pytest.mark.parametrize(("size", "value"), [("100x96", "96x96 or 112x96"), (10_000, "8,192")])
def test_unsupported_size_is_rejected_with_the_valid_sizes(model, size, value):
    with pytest.raises(darkmap.DarkmapError, match=value):
        create_detector(model, 48, size=size)


def test_tile_overlap_requires_tiles(model):
    with pytest.raises(darkmap.DarkmapError) as raised:
        create_detector(model, 48, tile_overlap=0.2)
    assert raised.value.kind == "inapplicable_option"


def test_importing_the_options_does_not_load_opencv():
    program = "import sys, darkmap.inference.options; sys.exit('cv2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
