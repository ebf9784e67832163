"""Batching, threads and error reporting in a `Detector`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.engines import assert_same_detections

import darkmap
from darkmap.errors import ImageError, WeightsError
from darkmap.inference.detector import create_detector
from darkmap.inference.predictor import EnginePredictor
from darkmap.opencv import cv2

pytestmark = pytest.mark.inference


def run_on_cpu(model, image_paths, **options):
    return create_detector(model, len(image_paths), device="cpu", **options).detect(image_paths)


@pytest.mark.parametrize(("batch", "threads"), [(1, 1), (4, 1), (5, 3), (7, 2), (47, 8), (256, 2)])
def test_result_is_independent_of_batch_size_and_threads(model, image_paths, batch, threads):
    actual = run_on_cpu(model, image_paths, batch=batch, threads=threads)
    assert_same_detections(actual, run_on_cpu(model, image_paths))


def test_each_worker_reuses_one_input_buffer(model, image_paths, monkeypatch):
    buffers, run_forward = {}, EnginePredictor.run_forward

    def record_buffer(predictor, input_batch):
        buffers[id(input_batch)] = input_batch
        return run_forward(predictor, input_batch)

    monkeypatch.setattr(EnginePredictor, "run_forward", record_buffer)
    run_on_cpu(model, image_paths * 4, threads=3)
    assert 1 <= len(buffers) <= 3


def test_progress_counts_every_image(model, image_paths):
    counts = []
    create_detector(model, 47, device="cpu").detect(image_paths[:47], counts.append)
    assert counts == [4] * 11 + [3]


def test_several_nms_thresholds_equal_separate_runs(model, image_paths):
    detector = create_detector(model, 48, device="cpu")
    results = detector.detect_with_nms_thresholds([0.2, 0.7], image_paths)
    for threshold, actual in zip([0.2, 0.7], results, strict=True):
        assert_same_detections(actual, run_on_cpu(model, image_paths, nms=threshold))
        assert actual.detector.describe()["nms"] == threshold


def test_unreadable_images_are_skipped_or_named(model, image_paths):
    for path in image_paths[3:8]:  # one full batch, and part of another
        Path(path).write_bytes(b"not an image")
    result = run_on_cpu(model, image_paths, skip_unreadable=True)
    assert list(result.unreadable_images) == [3, 4, 5, 6, 7]
    assert_same_detections(result, run_on_cpu(model, image_paths[:3] + image_paths[8:]))
    with pytest.raises(ImageError, match="--skip-unreadable") as raised:
        run_on_cpu(model, image_paths)
    assert raised.value.file == image_paths[3]
    with pytest.raises(ImageError):
        run_on_cpu(model, image_paths[3:8], skip_unreadable=True)


@pytest.mark.parametrize("fails_on_load", [True, False])
def test_engine_exception_becomes_an_error_message(cli, shapes, monkeypatch, fails_on_load):
    def raise_error(*_):
        raise RuntimeError("out of\nmemory")

    create_runner = raise_error if fails_on_load else lambda *_: raise_error
    monkeypatch.setattr("darkmap.inference.engines.opencv._create_runner", create_runner)
    error = cli("map", *shapes, "--engine", "opencv", "--device", "cpu").error
    assert error.kind == "engine_failed"
    assert "out of memory" in str(error)


def test_finite_weights_that_overflow_are_rejected(shapes):
    weights_path = Path(shapes[2])
    data = weights_path.read_bytes()
    weights_path.write_bytes(data[:20] + np.full(len(data) // 4 - 5, 1e10, "<f4").tobytes())
    with pytest.raises(WeightsError) as raised:
        darkmap.evaluate(*shapes)
    assert (raised.value.kind, raised.value.file) == ("non_finite_output", shapes[2])


def test_concurrent_runs_restore_the_opencv_thread_count(model, image_paths):
    original_count = cv2.getNumThreads()
    cv2.setNumThreads(7)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(
                pool.map(lambda size: run_on_cpu(model, image_paths, size=size), [64, 96, 128, 160])
            )
        assert cv2.getNumThreads() == 7
    finally:
        cv2.setNumThreads(original_count)
