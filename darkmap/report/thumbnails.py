"""Encode thumbnails, crops and close-ups as JPEG, within a byte budget."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from darkmap.boxes import FloatArray
from darkmap.images import Pixels

type Edges = Sequence[float]  # left, top, right, bottom
type Region = tuple[int, int, int, int]  # edges in whole pixels
type Size = tuple[float, float]

CLOSE_UP_SIZE = 80  # a multiple of the JPEG block size, so adjacent close-ups do not blend

_JPEG_QUALITY = 72
_MIN_JPEG_BYTES = 1500  # a JPEG's tables alone take 600 bytes
_CONTEXT_RATIO = 1.6  # the side of a box's context region, relative to its longer side
_MIN_RESOLUTION_GAIN = 1.25  # of a close-up over the thumbnail
_MAX_CLOSE_UPS = 100
_MIN_CLOSE_UP_BYTES = 300


class Jpeg(NamedTuple):
    data: bytes
    width: int


class DecodedImage(NamedTuple):
    """The BGR `pixels` of an image whose full resolution is `size`. They may be downscaled.

    Only thumbnails and crops become Pillow images, since converting a large photo is slow.
    """

    pixels: Pixels
    size: Size

    def crop_region(self, region: Region) -> Image.Image:
        """Crop `region`, which is in pixels of the full resolution."""
        height, width = self.pixels.shape[:2]
        scale = np.tile(np.divide((width, height), self.size), 2)
        left, top, right, bottom = (scale * region).round().astype(int).tolist()
        left, top = min(left, width - 1), min(top, height - 1)
        return _convert_to_pillow(
            self.pixels[top : max(bottom, top + 1), left : max(right, left + 1)]
        )

    def create_thumbnail(self, max_dimension: int) -> Image.Image:
        """Downscale to `max_dimension` pixels, by at most half per step to limit aliasing."""
        import cv2

        pixels, (height, width) = self.pixels, self.pixels.shape[:2]
        while (longer_dimension := max(pixels.shape[:2])) > max_dimension:
            scale = max(max_dimension, (longer_dimension + 1) // 2) / max(width, height)
            size = max(round(scale * width), 1), max(round(scale * height), 1)
            pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR), np.uint8)
        return _convert_to_pillow(pixels)


def encode_jpeg(image: Image.Image, max_dimension: int, max_bytes: int) -> Jpeg:
    """Encode `image`, downscaled until it is within `max_dimension` pixels and `max_bytes`."""
    scale, max_bytes = min(max_dimension / max(image.size), 1), max(max_bytes, _MIN_JPEG_BYTES)
    while True:
        width, height = (max(int(dimension * scale), 1) for dimension in image.size)
        image = _resize_image(image, (width, height))
        if len(data := _compress_image(image)) <= max_bytes:
            return Jpeg(data, width)
        scale = 0.95 * (max_bytes / len(data)) ** 0.5


def compute_context_region(edges: Edges | FloatArray, size: Size) -> Region:
    """Return a square around `edges`, translated and clipped to lie in an image of `size`."""
    top_left, bottom_right = np.reshape(edges, (2, 2))
    region_size = max(_CONTEXT_RATIO * np.abs(bottom_right - top_left).max(), CLOSE_UP_SIZE)
    clipped_size = np.minimum(round(region_size), size)
    origin = np.clip((top_left + bottom_right - clipped_size) / 2, 0, size - clipped_size).round()
    left, top, right, bottom = np.append(origin, origin + clipped_size).astype(int).tolist()
    return left, top, right, bottom


def select_close_up_regions(
    boxes: Sequence[Edges], size: Size, thumbnail_scale: float, max_bytes: int
) -> list[Region]:
    """Return context regions for the `boxes` that are too small at `thumbnail_scale`.

    Earlier boxes have priority. There are no more regions than could fit in `max_bytes`.
    """
    max_count = min(max(max_bytes // _MIN_CLOSE_UP_BYTES, 1), _MAX_CLOSE_UPS)
    regions: list[Region] = []
    for edges in boxes:
        if len(regions) == max_count:
            break
        left, top, right, bottom = edges
        region_size = max(_CONTEXT_RATIO * max(right - left, bottom - top), CLOSE_UP_SIZE)
        is_small = CLOSE_UP_SIZE / region_size > _MIN_RESOLUTION_GAIN * thumbnail_scale
        if is_small and not any(_contains_box(region, edges) for region in regions):
            regions.append(compute_context_region(edges, size))
    return regions


def encode_close_ups(
    image: DecodedImage, regions: Sequence[Region], max_bytes: int
) -> tuple[bytes, int]:
    """Encode the first `regions` that fit in `max_bytes` as one column of squares.

    Returns the JPEG and the number of regions in it.
    """
    cell_size, count = CLOSE_UP_SIZE, len(regions)
    sprite = Image.new("RGB", (cell_size, cell_size * count))
    for index, region in enumerate(regions):
        sprite.paste(
            _resize_image(image.crop_region(region), (cell_size, cell_size)), (0, cell_size * index)
        )
    while True:
        data = _compress_image(sprite.crop((0, 0, cell_size, cell_size * count)))
        if len(data) <= max_bytes or count == 1:
            return data, count
        count = max(count * max_bytes // len(data), 1)


def _contains_box(region: Region, edges: Edges) -> bool:
    left, top, right, bottom = region
    return left <= edges[0] and top <= edges[1] and edges[2] <= right and edges[3] <= bottom


def _convert_to_pillow(pixels: Pixels) -> Image.Image:
    height, width = pixels.shape[:2]
    return Image.frombytes("RGB", (width, height), np.ascontiguousarray(pixels).data, "raw", "BGR")


def _resize_image(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=1.2)


def _compress_image(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=_JPEG_QUALITY, optimize=True)
    return buffer.getvalue()
