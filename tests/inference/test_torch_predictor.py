"""The predictor that PyTorch uses on CUDA. These tests run it on the CPU, and on a GPU if any."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.engines import (
    CUDA_VARIANTS,
    assert_same_detections,
    detect_images,
    use_engine_variant,
)
from support.layer_cases import CASES, compute_fingerprint, create_case, read_reference_fingerprints

from darkmap.errors import WeightsError
from darkmap.inference.detector import create_detector
from darkmap.models.preprocessing import Preprocessor
from darkmap.models.shapes import Shape

torch = pytest.importorskip("torch")

from darkmap.inference.engines import torch_device, torch_predictor, torch_resize  # noqa: E402

pytestmark = pytest.mark.inference
HAS_CUDA = "torch-cuda" in CUDA_VARIANTS
requires_cuda = pytest.mark.skipif(not HAS_CUDA, reason="requires a CUDA device")


@pytest.fixture(params=["cpu", *[pytest.param("cuda:0", marks=pytest.mark.cuda)] * HAS_CUDA])
def device(request):
    """Each device, with the PyTorch engine using `TorchPredictor` on it."""
    with use_engine_variant("torch-staged"):
        yield request.param


def create_torch_detector(model, device, **options):
    return create_detector(model, 48, engine="torch", device=device, **options)


def scale_weights(model, factor):
    """Return `model` with its weights multiplied by `factor`."""
    data = Path(model.path).read_bytes()
    scaled_values = np.frombuffer(data, "<f4", offset=20) * factor
    Path("scaled.weights").write_bytes(data[:20] + scaled_values.tobytes())
    return model.with_weights("scaled.weights")


@pytest.mark.parametrize("resize", ["darknet", "opencv-exact"])
@pytest.mark.parametrize("letter_box", [False, True])
@pytest.mark.parametrize("shape", [Shape(3, 416, 32), Shape(1, 33, 47), Shape(3, 2, 2)])
def test_resize_equals_the_preprocessor_bit_for_bit(device, shape, letter_box, resize):
    rng = np.random.default_rng(0)
    preprocessor = Preprocessor(shape, resize, letter_box, letter_box)
    # Darknet darkens the last of 416 rows for a height of 240. The largest is resized on the CPU.
    sizes = [(1, 1), (1, 90), (240, 7), shape[1:], (500, 500)]
    sizes += rng.integers(1, 3 * np.array(shape[1:]), (20, 2)).tolist()
    channel_axis = () if preprocessor.decodes_gray else (3,)
    images = [rng.integers(0, 256, (*size, *channel_axis), np.uint8) for size in sizes]
    expected = np.full((len(images) + 1, *shape), preprocessor.pad_value, np.float32)
    for image, tensor in zip(images, expected, strict=False):
        preprocessor.fill_tensor(image, tensor)

    batch_size = len(expected)  # the last slot is unused
    staging = np.full(torch_resize.count_staging_bytes(preprocessor, batch_size), 255, np.uint8)
    uploads = [torch_resize.prepare_upload(image, preprocessor) for image in images]
    torch_resize.pack_images(uploads, preprocessor, batch_size, staging)
    device_staging = torch.from_numpy(staging).to(device)
    actual = torch_resize.resize_staged_images(device_staging, preprocessor, batch_size)
    assert np.array_equal(actual.cpu().numpy(), expected)


@pytest.mark.parametrize("min_score", [0, 0.005, 0.5])
def test_filter_downloads_only_the_rows_that_the_decoder_reads(model, min_score):
    decoder, shape = model.get_decoders(min_score)[0], (3, *model.network.heads[0].shape)
    head_filter = torch_predictor.HeadFilter(
        decoder, shape, torch_device.DeviceQueue(torch.device("cpu"))
    )
    for seed in range(2):  # the second pass sees the stale values of the first
        head = np.random.default_rng(seed).normal(-6, 4, shape).astype(np.float32)
        head_filter.launch_filter(torch.from_numpy(head))
        head_filter.launch_objectness_download()
        head_filter.launch_row_download()
        filtered_head = head_filter.assemble_head()
        assert np.array_equal(filtered_head, head) == (min_score == 0)
        for image_heads in zip(filtered_head, head, strict=True):
            actual, expected = (decoder.decode(values.ravel()) for values in image_heads)
            assert len(expected[0]) > 0
            assert all(map(np.array_equal, actual, expected, strict=True))


@pytest.mark.parametrize("options", [{}, {"tile": 150}, {"min_score": 0.5}, {"size": 32}], ids=str)
@pytest.mark.parametrize("batch_size", [1, 3, 16])
def test_detections_agree_with_opencv(model, image_paths, device, batch_size, options):
    image_paths = image_paths[: 4 if "tile" in options else 17]  # the last batch is partial
    expected_detector = create_detector(model, 17, engine="opencv", device="cpu", **options)
    expected = expected_detector.detect(image_paths).detections
    result = create_torch_detector(model, device, batch=batch_size, **options).detect(image_paths)
    assert result.detector.backend.device == device
    assert len(expected) > 0
    assert np.array_equal(result.detections.image, expected.image)
    for column in ("score", "boxes"):
        actual_values, expected_values = (
            np.sort(getattr(detections, column), axis=0)
            for detections in (result.detections, expected)
        )
        np.testing.assert_allclose(actual_values, expected_values, rtol=0, atol=1e-5)


def test_non_finite_output_is_reported(model, image_paths, device):
    data = Path(model.path).read_bytes()
    Path("large.weights").write_bytes(
        data[:20] + np.full(len(data) // 4 - 5, 1e10, "<f4").tobytes()
    )
    with pytest.raises(WeightsError) as raised:
        create_torch_detector(model.with_weights("large.weights"), device).detect(image_paths[:2])
    assert raised.value.kind == "non_finite_output"


def test_replaced_weights_equal_a_new_load(model, image_paths, device, monkeypatch):
    image_paths, checkpoints = image_paths[:8], [scale_weights(model, 0.98), model]
    detector = create_torch_detector(model, device)
    expected_results = [detector.with_model(item).detect(image_paths) for item in checkpoints]
    with detector.keep_loaded() as loaded_detector:
        loaded_detector.detect(image_paths)
        monkeypatch.delattr(torch_predictor, "open_replicas")
        for checkpoint, expected in zip(checkpoints, expected_results, strict=True):
            actual = loaded_detector.with_model(checkpoint).detect(image_paths)
            assert_same_detections(actual, expected)


def test_concurrent_runs_and_callers_modes_have_no_effect(model, image_paths, device):
    image_paths = image_paths[:8]
    detectors = [create_torch_detector(model, device, size=size) for size in (96, 128, 160)]
    expected_results = [detector.detect(image_paths) for detector in detectors]

    def detect_in_other_modes(detector):
        with torch.inference_mode(), torch.autocast(torch.device(device).type):
            return detector.detect(image_paths)

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(detect_in_other_modes, detectors))
    for actual, expected in zip(results, expected_results, strict=True):
        assert_same_detections(actual, expected)


@pytest.mark.cuda
@requires_cuda
def test_layer_cases_match_darknet_in_larger_batches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fingerprints = read_reference_fingerprints()
    for name in CASES:
        network, weights_data, image_paths = create_case(name, tmp_path)
        for batch_size in (3, 16):
            # The last four of 20 images end a partial batch.
            detections = detect_images(
                network, weights_data, image_paths * 5, "torch-cuda", batch_size
            )
            last = detections[detections.image >= 16]
            actual = compute_fingerprint(last.image - 16, last.class_id, last.boxes, last.score)
            assert actual == pytest.approx(fingerprints[name], rel=1e-5, abs=2e-5), name


@pytest.mark.cuda
@requires_cuda
def test_memory_is_released_after_each_run(model, image_paths):
    detector = create_torch_detector(model, "cuda", size=640)
    detector.detect(image_paths)
    reserved_bytes = torch.cuda.memory_reserved()
    with detector.keep_loaded() as loaded_detector:
        loaded_detector.detect(image_paths)
        assert torch.cuda.memory_reserved() > reserved_bytes
    assert torch.cuda.memory_reserved() <= reserved_bytes


@pytest.mark.cuda
@requires_cuda
def test_exhausted_memory_falls_back_to_the_cpu(model, image_paths, caplog):
    detector = create_torch_detector(model, "cuda", size=640).with_cpu_fallback()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        assert detector.detect(image_paths[:4]).detector.backend.device == "cpu"
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "out of memory" in caplog.text
    assert detector.detect(image_paths[:4]).detector.backend.device == "cuda:0"
