"""A miniature of each .cfg that Darknet ships keeps its mAP through export."""

import os
import re
from importlib import import_module
from pathlib import Path

import pytest

import darkmap
from darkmap.inference.engines import ENGINES

pytestmark = pytest.mark.inference

CFG_NAMES = sorted(
    path.stem for path in Path(os.environ.get("DARKMAP_CORPUS", ""), "cfg").glob("*.cfg")
)
UNSUPPORTED_NAMES = {"yolo9000", "yolov3-tiny_occlusion_track"}  # a tree; a recurrent layer
CHANNEL_DIVISOR = 8


def reduce_channels(cfg_text):
    """Divide the filter counts, except where they determine the input of a head."""
    sections = re.split(r"(?m)^(?=\[)", re.sub(r"(?m)^\s*[#;].*\n", "", cfg_text))
    for index, next_section in enumerate(sections[1:]):
        if not re.match(r"\[(yolo|Gaussian_yolo|region)\]", next_section):
            sections[index] = re.sub(
                r"(?m)^(filters|groups) *= *(\d+)",
                lambda match: f"{match[1]}={divide_channel_count(int(match[2]))}",
                sections[index],
            )
    return "".join(sections)


def divide_channel_count(count):
    return count if count % CHANNEL_DIVISOR else count // CHANNEL_DIVISOR


@pytest.mark.parametrize("name", [name for name in CFG_NAMES if name not in UNSUPPORTED_NAMES])
def test_miniature_keeps_its_map(name, corpus, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    cfg_text = reduce_channels((corpus / "cfg" / f"{name}.cfg").read_text())
    miniature = import_module("miniatures").create_miniature(cfg_text, tmp_path)
    onnx_path = darkmap.export(miniature.cfg, miniature.weights, tmp_path / "model.onnx").path
    expected = darkmap.evaluate(*miniature, engine="opencv", device="cpu")
    assert len(expected.detections) > 100 and expected.map > 0
    for engine in ("opencv", "onnxruntime"):
        if ENGINES[engine].is_installed():
            actual = darkmap.evaluate(miniature.data, onnx_path, engine=engine, device="cpu")
            # Most classes have no label, so 0.001 of the mAP is stricter than 0.001 in mAP.
            assert actual.map == pytest.approx(expected.map, rel=0.001), engine
