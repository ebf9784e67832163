"""The cache of decoded images between runs."""

import os
import pickle
from pathlib import Path

import pytest
from support.engines import assert_same_detections

from darkmap.errors import ImageError
from darkmap.inference.detector import create_detector
from darkmap.inference.image_cache import ImageCache
from darkmap.models.darknet.model import load_darknet_model

pytestmark = pytest.mark.inference

IMAGE_BYTES = 256 * 192 * 3


@pytest.fixture
def create_example_detector(shapes):
    def create(fork="alexeyab", letter_box=False, **options):
        model = load_darknet_model(*shapes[1:], fork=fork, letter_box=letter_box)
        return create_detector(model, 48, device="cpu", **options)

    return create


@pytest.mark.parametrize(
    ("option_sets", "bytes_per_image"),
    [
        ([{"size": 64}], 64 * 64 * 12),
        ([{"size": 64}, {"size": 32, "letter_box": True}], (64 * 64 + 32 * 32) * 12),
        ([{"size": 64, "fork": "hank"}], 64 * 64 * 12),
        ([{}, {"size": 160}], IMAGE_BYTES),
        ([{"tile": 160}], IMAGE_BYTES),
    ],
)
def test_each_image_is_decoded_once_with_the_same_result(
    create_example_detector, image_paths, decoded_paths, option_sets, bytes_per_image
):
    cache, image_paths = ImageCache(), image_paths[:12]
    detectors = [create_example_detector(**options) for options in option_sets]
    expected_results = [detector.detect(image_paths) for detector in detectors]
    decoded_paths.clear()
    detectors = [detector.with_image_cache(cache) for detector in detectors]
    for detector, expected in zip(detectors * 2, expected_results * 2, strict=True):
        assert_same_detections(detector.detect(image_paths), expected)
    assert (len(decoded_paths), cache.used_bytes) == (12, 12 * bytes_per_image)


def test_tiles_never_use_a_cached_tensor(create_example_detector, image_paths):
    cache, tiled_detector = ImageCache(), create_example_detector(size=64, tile=160)
    create_example_detector(size=64).with_image_cache(cache).detect(image_paths[:4])
    actual = tiled_detector.with_image_cache(cache).detect(image_paths[:4])
    assert_same_detections(actual, tiled_detector.detect(image_paths[:4]))


def test_images_beyond_the_limit_are_decoded_on_every_run(
    create_example_detector, image_paths, decoded_paths
):
    cache = ImageCache(10 * IMAGE_BYTES + 5)
    detector = create_example_detector().with_image_cache(cache)
    assert_same_detections(detector.detect(image_paths), detector.detect(image_paths))
    assert (len(decoded_paths), cache.used_bytes) == (48 + 38, 10 * IMAGE_BYTES)


def test_modified_file_is_decoded_again(create_example_detector, image_paths):
    cache, image_path = ImageCache(), Path(image_paths[0])
    image_path.write_bytes(image_path.read_bytes().ljust(50_000, b"\0"))
    detector = create_example_detector().with_image_cache(cache)
    detector.detect(image_paths)
    status = image_path.stat()
    image_path.write_bytes(Path(image_paths[1]).read_bytes().ljust(50_000, b"\0"))
    os.utime(image_path, ns=(status.st_atime_ns, status.st_mtime_ns + 1000))
    assert_same_detections(
        detector.detect(image_paths), create_example_detector().detect(image_paths)
    )
    assert cache.used_bytes == 48 * IMAGE_BYTES
    image_path.unlink()
    with pytest.raises(ImageError) as raised:
        detector.detect(image_paths)
    assert raised.value.file == image_paths[0]


def test_detector_is_pickled_without_its_images(
    create_example_detector, image_paths, decoded_paths
):
    detector = create_example_detector().with_image_cache(ImageCache())
    size_before_run = len(pickle.dumps(detector))
    expected = detector.detect(image_paths)
    data = pickle.dumps(detector)
    assert len(data) < size_before_run + IMAGE_BYTES
    restored_detector = pickle.loads(data)
    for _ in range(2):
        assert_same_detections(restored_detector.detect(image_paths), expected)
    assert len(decoded_paths) == 2 * 48
