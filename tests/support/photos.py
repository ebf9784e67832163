"""Synthetic photos for the tests of duplicate detection."""

from pathlib import Path

import cv2
import numpy as np


def create_photo(seed, width=413, height=301):
    """Return a BGR image with detail at every scale."""
    generator = np.random.default_rng(seed)
    layers = (
        cv2.resize(generator.normal(size=(grid_size, grid_size, 3)), (width, height))
        for grid_size in (4, 12, 40, 100)
    )
    return (128 + 35 * sum(layers)).clip(0, 255).astype(np.uint8)


def add_noise(image, seed, standard_deviation=3):
    noise = np.random.default_rng(seed).normal(0, standard_deviation, image.shape)
    return (image + noise).clip(0, 255).astype(np.uint8)


def rotate_image(image, degrees):
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    return cv2.warpAffine(image, matrix, (width, height))


def write_image(path, image, quality=90):
    """Write `image` to `path`, creating its directory, and return the path as a string."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    is_jpeg = Path(path).suffix == ".jpg"
    cv2.imwrite(str(path), image, [cv2.IMWRITE_JPEG_QUALITY, quality] if is_jpeg else [])
    return Path(path).as_posix()
