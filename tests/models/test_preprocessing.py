"""Each resize method of Preprocessor, and the mapping of boxes back to the image."""

from math import ceil

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import reference

from darkmap.models.preprocessing import Preprocessor
from darkmap.models.shapes import Shape, Size
from darkmap.opencv import cv2

SEEDS = st.integers(0, 2**32)
SIZES = st.builds(Size, st.integers(1, 40), st.integers(1, 40))
INPUT_SIZES = st.builds(Size, st.integers(8, 40), st.integers(8, 40))


def generate_image(seed, size, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (*size[::-1], channels), np.uint8)


def create_preprocessor(input_size, resize, letter_box, channels=3):
    return Preprocessor(Shape(channels, *input_size[::-1]), resize, letter_box, letter_box)


def preprocess_image(image, input_size, resize="darknet", letter_box=False):
    preprocessor = create_preprocessor(input_size, resize, letter_box, image.shape[2])
    tensor = np.full(preprocessor.shape, np.nan, np.float32)
    assert preprocessor.fill_tensor(image, tensor) == image.shape[1::-1]
    return tensor


def convert_to_bgr_bytes(tensor):
    return np.rint(tensor[::-1] * 255).transpose(1, 2, 0)


@example(0, Size(9, 7), Size(9, 7), 3)
@given(SEEDS, SIZES, SIZES, st.sampled_from([1, 3]))
def test_darknet_resize_matches_reference_exactly(seed, image_size, input_size, channels):
    image = generate_image(seed, image_size, channels)
    assert np.array_equal(
        preprocess_image(image, input_size), reference.resize_image(image, *input_size)
    )


def test_darknet_resize_darkens_bottom_row_at_the_same_heights_as_darknet():
    dark_heights = [
        height
        for height in range(100, 2201)
        if preprocess_image(np.full((height, 2, 1), 255, np.uint8), (2, 416))[0, -1, 0] < 0.01
    ]
    assert len(dark_heights) == 134
    assert {240, 2048} <= set(dark_heights)


@pytest.mark.parametrize(
    ("resize", "interpolation"),
    [("opencv", cv2.INTER_LINEAR), ("opencv-exact", cv2.INTER_LINEAR_EXACT)],
)
def test_opencv_methods_use_their_interpolation(resize, interpolation):
    image = generate_image(0, (53, 37))
    expected = cv2.resize(image, (32, 24), interpolation=interpolation)
    assert np.array_equal(convert_to_bgr_bytes(preprocess_image(image, (32, 24), resize)), expected)


@pytest.mark.parametrize(
    ("resize", "image_size", "interpolation"),
    [
        ("ultralytics", (100, 67), cv2.INTER_LINEAR),
        ("ultralytics", (20, 13), cv2.INTER_LINEAR),
        ("yolov5", (100, 67), cv2.INTER_AREA),
        ("yolov5", (20, 13), cv2.INTER_LINEAR),
    ],
)
def test_validator_letterbox_rounds_up_and_pads_with_114(resize, image_size, interpolation):
    image, height = generate_image(0, image_size), ceil(image_size[1] * 32 / image_size[0])
    top = (32 - height) // 2
    expected = np.full((32, 32, 3), 114)
    expected[top : top + height] = cv2.resize(image, (32, height), interpolation=interpolation)
    tensor = preprocess_image(image, (32, 32), resize, letter_box=True)
    assert np.array_equal(convert_to_bgr_bytes(tensor), expected)


@pytest.mark.parametrize("resize", ["darknet", "opencv", "ultralytics", "yolov5"])
@given(image_size=SIZES, input_size=INPUT_SIZES)
def test_restored_boxes_agree_with_the_filled_region(resize, image_size, input_size):
    preprocessor = create_preprocessor(input_size, resize, letter_box=True)
    left, top, width, height = preprocessor.compute_region(image_size)
    tensor = preprocess_image(np.zeros((*image_size[::-1], 3), np.uint8), input_size, resize, True)
    expected = np.full(preprocessor.shape, preprocessor.pad_value, np.float32)
    expected[:, top : top + height, left : left + width] = 0
    assert np.array_equal(tensor, expected)

    box = np.float32([[left + width / 2, top + height / 2, width, height]]) / np.tile(input_size, 2)
    preprocessor.restore_boxes(box, image_size)
    if min(width, height) > 1:
        assert (np.abs(box - [0.5, 0.5, 1, 1]) * np.tile([width, height], 2) <= 0.9).all()


@pytest.mark.parametrize(
    ("letter_box", "expected"),
    [(False, [[0.5, 1], [2, 0.5], [0.5, 1]]), (True, [[0.5, 0.5], [0.5, 0.5], [0.5, 0.5]])],
)
def test_compute_scales_gives_input_pixels_per_image_pixel(letter_box, expected):
    preprocessor = create_preprocessor((32, 32), "darknet", letter_box)
    image_sizes = np.array([[64.0, 32], [16, 64], [64, 32]])
    assert preprocessor.compute_scales(image_sizes).tolist() == expected
