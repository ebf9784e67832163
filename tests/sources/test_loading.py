"""Each source gets the class names that the arguments give it."""

from pathlib import Path

import numpy as np
import pytest
from support.onnx_models import write_constant_model

import darkmap
from darkmap.evaluation.inputs import load_inputs

pytestmark = pytest.mark.inference


def test_names_before_a_cfg_apply_only_to_the_models_that_use_it(shapes):
    data, cfg, weights = shapes
    Path("swapped.names").write_text("square\ncircle\ntriangle\n")
    darkmap.export(cfg, weights, "export.onnx", names="cfg/shapes.names")
    write_constant_model(
        "yolo.onnx",
        {"output0": np.zeros((7, 21), np.float32)},
        {"names": "{0: 'circle', 1: 'square', 2: 'triangle'}", "task": "detect"},
    )
    inputs = load_inputs(data, ["swapped.names", cfg, weights, "export.onnx", "yolo.onnx"], {})
    assert [source.class_names[0] for source in inputs.sources] == ["square", "square", "circle"]


def test_names_option_is_rejected_if_every_source_has_a_names_file(shapes):
    data, cfg, weights = shapes
    options = {"names": ["square", "circle", "triangle"]}
    with pytest.raises(darkmap.DarkmapError, match="--names") as raised:
        load_inputs(data, ["cfg/shapes.names", cfg, weights], options)
    assert raised.value.kind == "inapplicable_option"
    inputs = load_inputs(data, [cfg, "cfg/shapes.names", weights, weights], options)
    assert [source.class_names[0] for source in inputs.sources] == ["circle", "square"]
