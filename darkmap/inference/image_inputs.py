"""The two representations of an image between decoding and the forward pass."""

from math import prod
from typing import NamedTuple

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.images import Pixels
from darkmap.models.preprocessing import Preprocessor
from darkmap.models.shapes import Size


class ResizedImage(NamedTuple):
    """An image that a preprocessor has already converted to its input tensor."""

    original_size: Size
    tensor: FloatArray

    @property
    def nbytes(self) -> int:
        return self.tensor.nbytes


type ImageInput = Pixels | ResizedImage


def get_image_size(image: ImageInput) -> Size:
    """Return the size at which `image` was decoded."""
    if isinstance(image, ResizedImage):
        return image.original_size
    return Size(image.shape[1], image.shape[0])


def count_tensor_bytes(preprocessor: Preprocessor) -> int:
    """Return the size of the single-precision tensor that `preprocessor` fills."""
    return 4 * prod(preprocessor.shape)


def resize_image(pixels: Pixels, preprocessor: Preprocessor) -> ResizedImage:
    """Convert `pixels` to a new input tensor with `preprocessor`."""
    tensor = np.empty(preprocessor.shape, np.float32)
    return ResizedImage(preprocessor.fill_tensor(pixels, tensor), tensor)


def compact_image(image: ImageInput, preprocessor: Preprocessor) -> ImageInput:
    """Return the smaller of the pixels of `image` and its input tensor for `preprocessor`."""
    if isinstance(image, ResizedImage) or image.nbytes <= count_tensor_bytes(preprocessor):
        return image
    return resize_image(image, preprocessor)
