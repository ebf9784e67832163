"""Darknet's resize as PyTorch operations on a batch of image bytes, so that a GPU can run it.

The result equals `Preprocessor.fill_tensor` bit for bit. All shapes are independent of the image
sizes, as a CUDA graph requires: each image's sampling positions travel with its bytes.

A staging buffer holds one header for each slot of the batch, then the images. A header has the
image's offset, whether it is already a tensor, and its sampling table.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from darkmap.inference.image_inputs import (
    ImageInput,
    ResizedImage,
    compact_image,
    count_tensor_bytes,
    get_image_size,
    resize_image,
)
from darkmap.models.preprocessing import Preprocessor
from darkmap.models.shapes import Size

_WORD_BYTES = 4  # headers consist of 32-bit words, and images are aligned to one
_OFFSET, _IS_TENSOR, _TABLE_START = range(3)
_TABLE_ROW_COUNT = 4  # the byte offsets of two source pixels or rows, then their two weights


def count_staging_bytes(preprocessor: Preprocessor, batch_size: int) -> int:
    """Return the size of a staging buffer for `batch_size` results of `prepare_upload`."""
    header_bytes = _WORD_BYTES * _count_header_words(preprocessor)
    return batch_size * (header_bytes + count_tensor_bytes(preprocessor))


def prepare_upload(image: ImageInput, preprocessor: Preprocessor) -> ImageInput:
    """Resize `image` on the CPU if that shrinks it, or if the method is not Darknet's."""
    if preprocessor.resize == "darknet" or isinstance(image, ResizedImage):
        return compact_image(image, preprocessor)
    return resize_image(image, preprocessor)


def pack_images(
    images: Sequence[ImageInput],
    preprocessor: Preprocessor,
    batch_size: int,
    staging: NDArray[np.uint8],
) -> int:
    """Write the headers and the data of `images` to `staging`. Return the bytes used."""
    offset = batch_size * _WORD_BYTES * _count_header_words(preprocessor)
    headers = staging[:offset].view(np.int32).reshape(batch_size, -1)
    headers.fill(0)  # zero weights give padding, also in unused slots
    for header, image in zip(headers, images, strict=False):
        header[_OFFSET] = offset // _WORD_BYTES
        if isinstance(image, ResizedImage):
            header[_IS_TENSOR], array = True, image.tensor.reshape(-1).view(np.uint8)
        else:
            header[_TABLE_START:] = _compute_sampling_table(preprocessor, get_image_size(image))
            array = image.reshape(-1)
        staging[offset : offset + len(array)] = array
        offset += _WORD_BYTES * ceil(len(array) / _WORD_BYTES)
    return offset


def resize_staged_images(staging: Tensor, preprocessor: Preprocessor, batch_size: int) -> Tensor:
    """Return the input batch for the images that `pack_images` wrote to `staging`."""
    channel_count, _, width = preprocessor.shape
    header_words = batch_size * _count_header_words(preprocessor)
    headers = staging.view(torch.int32)[:header_words].view(batch_size, -1)
    word_offsets = headers[:, _OFFSET, None].long()
    table = headers[:, _TABLE_START:].view(batch_size, _TABLE_ROW_COUNT, -1)
    offsets, weights = table[:, :2].long(), table[:, 2:].view(torch.float32)
    # These are indexed by the tap, and broadcast to [image, y, x] or [image, y, x, channel].
    column_offsets = offsets[:, :, None, :width].unbind(1)
    row_offsets = (_WORD_BYTES * word_offsets[:, None] + offsets)[:, :, width:, None].unbind(1)
    column_weights = weights[:, :, None, :width, None].unbind(1)
    row_weights = weights[:, :, width:, None, None].unbind(1)

    pixels = staging.unfold(0, channel_count, 1)  # the pixel that starts at each byte
    # On CUDA, division by a Python number multiplies by its reciprocal, which rounds differently.
    max_value = staging.new_full([1], 255, dtype=torch.float32)

    def interpolate_row(row_offset: Tensor) -> Tensor:
        left, right = (pixels[row_offset + column] / max_value for column in column_offsets)
        return column_weights[0] * left + column_weights[1] * right

    top, bottom = map(interpolate_row, row_offsets)
    values = row_weights[0] * top + row_weights[1] * bottom
    values.masked_fill_((row_weights[0] == 0) | (column_weights[0] == 0), preprocessor.pad_value)
    resized_images = values.flip(3).permute(0, 3, 1, 2)  # from BGR pixels to RGB planes

    element_indices = torch.arange(prod(preprocessor.shape), device=staging.device)
    tensors = staging.view(torch.float32)[word_offsets + element_indices]
    is_tensor = headers[:, _IS_TENSOR, None, None, None] != 0
    return torch.where(is_tensor, tensors.view(resized_images.shape), resized_images)


def _count_header_words(preprocessor: Preprocessor) -> int:
    return _TABLE_START + _TABLE_ROW_COUNT * sum(preprocessor.shape.size)


@lru_cache(maxsize=1024)
def _compute_sampling_table(preprocessor: Preprocessor, image_size: Size) -> NDArray[np.int32]:
    """Return the flattened table for an image, with a column for each x and then each y."""
    (channel_count, height, width), region = (
        preprocessor.shape,
        preprocessor.compute_region(image_size),
    )
    x_positions = _compute_source_positions(image_size.width, region.width)
    x_positions[-1] = image_size.width - 1
    x_table = _compute_axis_table(x_positions, image_size.width, channel_count)
    y_positions = _compute_source_positions(image_size.height, region.height)
    y_table = _compute_axis_table(y_positions, image_size.height, channel_count * image_size.width)
    y_table[-1, -1] = 0  # Darknet never adds the lower source row to the last output row
    table = np.zeros((_TABLE_ROW_COUNT, width + height), np.int32)
    table[:, region.left : region.left + region.width] = x_table
    table[:, width + region.top : width + region.top + region.height] = y_table
    return table.ravel()


def _compute_source_positions(source_length: int, length: int) -> NDArray[np.float32]:
    step = np.float32(source_length - 1) / np.float32(max(length - 1, 1))
    return np.arange(length, dtype=np.float32) * step


def _compute_axis_table(
    positions: NDArray[np.float32], source_length: int, byte_stride: int
) -> NDArray[np.int32]:
    """Return the offsets and the weights, as bit patterns, that interpolate at `positions`."""
    fractions, first_indices = np.modf(positions)
    indices = np.minimum(
        first_indices.astype(np.int32) + np.array([[0], [1]], np.int32), source_length - 1
    )
    return np.vstack([byte_stride * indices, np.array([1 - fractions, fractions]).view(np.int32)])
