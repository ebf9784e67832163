"""Run a test on every engine, dialect and device that this computer has."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest

from darkmap.inference import loading
from darkmap.inference.detector import Detector
from darkmap.inference.engines import ENGINES
from darkmap.inference.predictor import Backend, ExecutionPlan
from darkmap.models.darknet import nhwc, winograd
from darkmap.models.darknet.model import load_darknet_model
from darkmap.models.darknet.weights import parse_weights
from darkmap.models.graph import Dialect


def get_nhwc_layers(network):
    return frozenset(layer.index for layer in network.layers if nhwc.supports_nhwc(layer, network))


def get_winograd_tiles(network, tile_size):
    return winograd.select_tile_sizes(network, {tile_size: 0}, min_channels=0)


# Each dialect that an engine can select, forced on every layer that supports it.
DIALECTS = {
    "nchw": lambda network: Dialect(),
    "nhwc": lambda network: Dialect(get_nhwc_layers(network)),
    "nhwc+winograd2": lambda network: Dialect(
        get_nhwc_layers(network), get_winograd_tiles(network, 2)
    ),
    "winograd4": lambda network: Dialect(winograd_tiles=get_winograd_tiles(network, 4)),
    "custom-winograd4": lambda network: Dialect(
        custom_layers=frozenset(get_winograd_tiles(network, 4))
    ),
}
CUDA_VARIANTS = [f"{name}-cuda" for name, engine in ENGINES.items() if engine.has_gpu(0)]
# An engine, optionally followed by a dialect or "cuda". Without one, it selects its default.
ENGINE_VARIANTS = [
    *ENGINES,
    *(f"opencv-{dialect}" for dialect in DIALECTS),
    "openvino-winograd4",
    "openvino-custom-winograd4",
    "onnxruntime-winograd4",
    "torch-staged",  # the predictor for CUDA, on the CPU
    *CUDA_VARIANTS,
]


def parametrize_engines(variants):
    def get_marks(variant):
        name = variant.partition("-")[0]
        is_missing = not ENGINES[name].is_installed()
        skip = pytest.mark.skipif(is_missing, reason=f"{name} is not installed")
        return [skip, pytest.mark.cuda] if variant.endswith("cuda") else [skip]

    return pytest.mark.parametrize(
        "engine", [pytest.param(variant, marks=get_marks(variant)) for variant in variants]
    )


parametrize_all_engines = parametrize_engines(ENGINE_VARIANTS)


@contextmanager
def use_engine_variant(variant):
    """Yield the backend of `variant`, with its dialect forced and the batch size unadjusted."""
    name, _, suffix = variant.partition("-")
    engine = ENGINES[name]
    select_default_dialect = engine.select_dialect

    def select_dialect(backend, network):
        if suffix in DIALECTS:
            return DIALECTS[suffix](network)
        return select_default_dialect(backend, network)

    open_predictor = engine.open_predictor
    if suffix == "staged":
        from darkmap.inference.engines.torch_predictor import open_torch_predictor as open_predictor

    with (
        patch.object(engine, "open_predictor", open_predictor),
        patch.object(engine, "select_dialect", select_dialect),
        patch.object(
            loading, "select_batch_size", lambda model, backend, dialect, maximum, _: maximum
        ),
    ):
        yield Backend(name, gpu_index=0 if suffix == "cuda" else None)


def create_model(network, weights_data):
    return load_darknet_model(network, parse_weights(weights_data, "small.weights", network))


def detect_images(network, weights_data, image_paths, engine="opencv", batch=4):
    model = create_model(network, weights_data)
    with use_engine_variant(engine) as backend:
        return Detector(model, model.postprocessing, backend, batch).detect(image_paths).detections


def run_forward_pass(network, weights_data, batch, engine):
    """Return the raw output of each head for `batch`."""
    with use_engine_variant(engine) as backend:
        dialect = ENGINES[backend.engine].select_dialect(backend, network)
    graph = create_model(network, weights_data).build_graph(len(batch), dialect)
    with ENGINES[backend.engine].open_runners(graph, backend, ExecutionPlan(len(batch))) as runners:
        outputs = runners[0](np.asarray(batch, np.float32))
        return [
            np.array(output).reshape(len(batch), *head.shape)
            for output, head in zip(outputs, network.heads, strict=True)
        ]


def assert_same_detections(actual, expected):
    """Assert that two inference results are equal bit for bit."""
    assert len(expected.detections) > 0
    for column in ("image", "class_id", "boxes", "score"):
        actual_values = getattr(actual.detections, column)
        assert np.array_equal(actual_values, getattr(expected.detections, column))
    assert np.array_equal(actual.image_sizes, expected.image_sizes)
