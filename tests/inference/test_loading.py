"""Fallbacks when an engine, a device or a batch size fails, and models that stay loaded."""

import copy
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support.engines import assert_same_detections

from darkmap.errors import EngineError, WeightsError
from darkmap.inference.detector import create_detector
from darkmap.inference.engines import ENGINES
from darkmap.inference.engines.opencv import OpenCVEngine
from darkmap.inference.predictor import EnginePredictor
from darkmap.models.shapes import Size

pytestmark = pytest.mark.inference


class MockEngine(OpenCVEngine):
    """Runs on the CPU. Its GPU holds `gpu_capacity` images, which shows only in a forward pass."""

    def __init__(self, gpu_capacity=None, *, supports_cpu=True):
        self.gpu_capacity, self.supports_cpu = gpu_capacity, supports_cpu
        self.batch_sizes = []

    def has_gpu(self, gpu_index):
        return self.gpu_capacity is not None

    def is_faster_on_cpu(self, model, view_count, half):
        return not self.supports_cpu

    @contextmanager
    def open_runners(self, graph, backend, plan):
        def raise_out_of_memory(input_batch):
            raise RuntimeError("out of\nmemory")

        self.batch_sizes.append(plan.batch_size)
        is_cpu = backend.gpu_index is None
        if is_cpu and not self.supports_cpu:
            raise RuntimeError("unsupported layer")
        fits = is_cpu or plan.batch_size * plan.replica_count <= self.gpu_capacity
        with super().open_runners(graph, copy.replace(backend, gpu_index=None), plan) as runners:
            yield runners if fits else [raise_out_of_memory] * plan.replica_count


class MockReusableEngine(MockEngine):
    """Its GPU predictors support `replace_weights`. `events` records their life cycle."""

    def __init__(self, gpu_capacity):
        super().__init__(gpu_capacity)
        self.events = []

    @contextmanager
    def open_predictor(self, model, min_score, graph, backend, plan):
        def replace_weights(new_model):
            self.events.append("replace")
            new_graph = new_model.build_graph(plan.batch_size)
            with self.open_runners(new_graph, backend, plan) as runners:
                vars(predictor).update(
                    vars(EnginePredictor(new_model, min_score, backend, plan, runners))
                )

        with super().open_predictor(model, min_score, graph, backend, plan) as predictor:
            predictor.replace_weights = replace_weights
            self.events.append("load")
            try:
                yield predictor
            finally:
                self.events.append("unload")


@pytest.fixture
def create_mock_detector(model, monkeypatch):
    """Return a function that creates a detector for the example, with the given mock engines."""

    def create(engine="auto", device="auto", **engines):
        for name in ENGINES:
            monkeypatch.setitem(ENGINES, name, engines.get(name, MockEngine()))
        return create_detector(model, 10**9, engine=engine, device=device, threads=2)

    return create


def get_used_backend(detector, image_paths):
    """Run `detector`, and return the backend and the batch size that it used."""
    result = detector.detect(image_paths)
    assert len(result.detections) > 0
    backend = result.detector.backend
    return str(backend), ENGINES[backend.engine].batch_sizes[-1]


@pytest.mark.parametrize(
    ("gpu_capacity", "backend", "batch_size"),
    [(16, "torch on cuda:0", 4), (1, "torch on cuda:0", 1), (0, "opencv on cpu", 4)],
)
def test_full_gpu_falls_back_to_a_smaller_batch_and_then_the_cpu(
    create_mock_detector, image_paths, caplog, gpu_capacity, backend, batch_size
):
    detector = create_mock_detector(torch=MockEngine(gpu_capacity))
    assert get_used_backend(detector, image_paths) == (backend, batch_size)
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    expected = (
        "torch failed on cuda:0: out of memory; "
        f"running {backend} instead, with batch size {batch_size}"
    )
    assert warnings == ([] if gpu_capacity == 16 else [expected])


def test_another_gpu_engine_is_tried_before_the_cpu(create_mock_detector, image_paths):
    detector = create_mock_detector(opencv=MockEngine(0), torch=MockEngine(16))
    assert get_used_backend(detector, image_paths) == ("torch on cuda:0", 4)


def test_auto_falls_back_from_an_unsupported_layer(create_mock_detector, image_paths, caplog):
    detector = create_mock_detector(openvino=MockEngine(supports_cpu=False))
    assert get_used_backend(detector, image_paths) == ("opencv on cpu", 4)
    assert "unsupported layer" in caplog.text


def test_explicit_engine_or_device_is_kept(create_mock_detector, image_paths):
    detector = create_mock_detector("torch", torch=MockEngine(0))
    assert get_used_backend(detector, image_paths) == ("torch on cpu", 4)
    detector = create_mock_detector(device="cuda", torch=MockEngine(1))
    assert get_used_backend(detector, image_paths) == ("torch on cuda:0", 1)
    detector = create_mock_detector("openvino", openvino=MockEngine(supports_cpu=False))
    with pytest.raises(EngineError, match="unsupported layer"):
        detector.detect(image_paths)


def test_explicit_gpu_falls_back_only_on_request(create_mock_detector, image_paths, shapes):
    detector = create_mock_detector(device="cuda", torch=MockEngine(0))
    with pytest.raises(EngineError, match="out of memory") as raised:
        detector.detect(image_paths)
    assert (raised.value.kind, raised.value.file) == ("engine_failed", shapes[2])
    assert get_used_backend(detector.with_cpu_fallback(), image_paths) == ("opencv on cpu", 4)


def test_images_are_decoded_once_while_a_gpu_engine_loads(
    create_mock_detector, image_paths, decoded_paths, monkeypatch
):
    expected = create_mock_detector(device="cpu").detect(image_paths)
    decoded_paths.clear()
    detector = create_mock_detector(torch=MockEngine(16))
    open_runners, counts_during_load = ENGINES["torch"].open_runners, []

    def open_after_prefetch(*arguments):
        for _ in range(1000):
            if len(decoded_paths) < len(image_paths):
                threading.Event().wait(0.01)
        counts_during_load.append(len(decoded_paths))
        return open_runners(*arguments)

    monkeypatch.setattr(ENGINES["torch"], "open_runners", open_after_prefetch)
    actual = detector.detect(image_paths)
    assert counts_during_load == [len(decoded_paths)] == [48]
    assert len(actual.detections) == len(expected.detections)


def scale_weights(model, factor, path):
    """Return `model` with its weights multiplied by `factor`, saved at `path`."""
    data = Path(model.path).read_bytes()
    Path(path).write_bytes(data[:20] + (np.frombuffer(data, "<f4", offset=20) * factor).tobytes())
    return model.with_weights(path)


def test_loaded_graph_is_reused_only_for_new_weights(create_mock_detector, model, image_paths):
    engine = MockReusableEngine(16)
    detector, checkpoint = (
        create_mock_detector(torch=engine),
        scale_weights(model, 0.99, "b.weights"),
    )
    expected = detector.with_model(checkpoint).detect(image_paths)
    engine.events.clear()
    with detector.keep_loaded() as loaded_detector:
        loaded_detector.detect(image_paths)
        assert_same_detections(loaded_detector.with_model(checkpoint).detect(image_paths), expected)
        assert engine.events == ["load", "replace"]
        loaded_detector.with_input_size(Size(64, 64)).detect(image_paths)
    assert engine.events == ["load", "replace", "unload", "load", "unload"]


def test_diverged_checkpoint_does_not_affect_the_next(create_mock_detector, model, image_paths):
    with create_mock_detector(torch=MockReusableEngine(16)).keep_loaded() as detector:
        expected = detector.detect(image_paths)
        with pytest.raises(WeightsError):
            detector.with_model(scale_weights(model, np.nan, "nan.weights")).detect(image_paths)
        assert_same_detections(detector.detect(image_paths), expected)


def test_gpu_is_retried_after_a_cpu_fallback(create_mock_detector, image_paths):
    engine = MockReusableEngine(0)
    with create_mock_detector(torch=engine).keep_loaded() as detector:
        assert get_used_backend(detector, image_paths) == ("opencv on cpu", 4)
        engine.gpu_capacity = 16
        assert get_used_backend(detector, image_paths) == ("torch on cuda:0", 4)
