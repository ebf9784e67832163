"""Conversion of an image to a network's input tensor, and of the boxes back to the image."""

from dataclasses import dataclass, field
from math import ceil
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.images import ImageWarningLog, Pixels, read_image
from darkmap.models import _resize
from darkmap.models.shapes import Shape, Size
from darkmap.opencv import cv2

ResizeMethod = Literal[
    "darknet",  # AlexeyAB's bilinear interpolation on floats
    "opencv-exact",  # INTER_LINEAR_EXACT on bytes, as in hank-ai's Darknet
    "opencv",  # INTER_LINEAR on bytes
    "ultralytics",  # the two INTER_LINEAR stages of Ultralytics' validator
    "yolov5",  # the same stages, with INTER_AREA where the first one downscales
]

_TWO_STAGE_METHODS = ("ultralytics", "yolov5")


class Region(NamedTuple):
    """The rectangle of the input tensor that the resized image occupies, in pixels."""

    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True)
class Preprocessor:
    """Resizes images to the input `shape` of a network, as RGB values from 0 to 1."""

    shape: Shape
    resize: ResizeMethod
    letter_box: bool  # keep the aspect ratio, and pad the rest
    corrects_boxes: bool  # hank-ai's Darknet corrects boxes for a letterbox that it did not apply
    _warning_log: ImageWarningLog = field(
        default_factory=ImageWarningLog, init=False, repr=False, compare=False
    )

    @property
    def decodes_gray(self) -> bool:
        """Whether the codec converts to grayscale. Otherwise that follows the resize."""
        return self.shape.channels == 1 and self.resize != "opencv-exact"

    @property
    def pad_value(self) -> float:
        return 114 / 255 if self.resize in _TWO_STAGE_METHODS else 0.5

    def describe(self) -> dict[str, Any]:
        """Return the entries of `Result.run` for this preprocessor."""
        return {**self.shape.size._asdict(), "letter_box": self.letter_box, "resize": self.resize}

    def read_image(self, path: str) -> Pixels:
        """Decode the image at `path` to the pixels that `fill_tensor` expects."""
        return read_image(path, grayscale=self.decodes_gray, warning_log=self._warning_log)

    def load_tensor(self, path: str, tensor: FloatArray) -> Size:
        """Decode the image at `path` into the CHW `tensor`, and return the image's size."""
        return self.fill_tensor(self.read_image(path), tensor)

    def fill_tensor(self, image: Pixels, tensor: FloatArray) -> Size:
        """Resize the BGR or grayscale `image` into the CHW `tensor`, and return its size."""
        image_size = Size(image.shape[1], image.shape[0])
        region = self.compute_region(image_size)
        if self.resize != "darknet":
            image = self._resize_with_opencv(image, image_size, Size(region.width, region.height))
        if self.letter_box:
            tensor.fill(self.pad_value)
        _resize.resize_image(image.reshape(*image.shape[:2], self.shape.channels), tensor, *region)
        return image_size

    def compute_region(self, image_size: Size) -> Region:
        """Locate an image of `image_size` in the input tensor."""
        if not self.letter_box:
            width, height = self.shape.size
        elif self.resize in _TWO_STAGE_METHODS:
            width, height = (
                max(round(dimension), 1) for dimension in self._fit_in_two_stages(image_size)
            )
        else:
            width, height = self._fit_like_darknet(image_size)
        left, top = (self.shape.width - width) // 2, (self.shape.height - height) // 2
        return Region(left, top, width, height)

    def compute_scales(self, image_sizes: FloatArray) -> FloatArray:
        """Compute the input pixels per image pixel, in x and y, for [n, 2] `image_sizes`."""
        unique_sizes, inverse = np.unique(image_sizes, axis=0, return_inverse=True)
        regions = [self.compute_region(Size(*map(int, size))) for size in unique_sizes]
        scales: FloatArray = np.reshape(regions, (-1, 4))[:, 2:] / unique_sizes
        return scales[inverse]

    def restore_boxes(self, boxes: FloatArray, image_size: Size) -> None:
        """Renormalize the cxcywh `boxes` from the input tensor to the image, in place."""
        if not self.corrects_boxes:
            return
        input_size = np.array(self.shape.size)
        offset, extent = self._compute_box_transform(image_size)
        ratio = (extent / input_size).astype(np.float32)
        with np.errstate(over="ignore"):
            boxes[:, :2] = (boxes[:, :2] - offset / input_size) / ratio
            boxes[:, 2:] *= 1 / ratio

    def _compute_box_transform(self, image_size: Size) -> tuple[FloatArray, FloatArray]:
        """Return the image's offset and extent in the input, as each validator assumes them.

        They differ from `compute_region` by less than a pixel, which is enough to change mAP.
        """
        region = self.compute_region(image_size)
        if self.resize in _TWO_STAGE_METHODS:
            extent = np.array(self._fit_in_two_stages(image_size))
            if self.resize == "ultralytics":
                return np.array(region[:2], float), extent
            return np.subtract(self.shape.size, region[2:]) / 2, extent
        extent = np.array(self._fit_like_darknet(image_size if self.letter_box else Size(1, 1)))
        return (np.array(self.shape.size) - extent) / 2, extent

    def _fit_like_darknet(self, image_size: Size) -> Size:
        (width, height), (image_width, image_height) = self.shape.size, image_size
        if np.float32(width / image_width) < np.float32(height / image_height):
            return Size(width, min(max(image_height * width // image_width, 1), height))
        return Size(min(max(image_width * height // image_height, 1), width), height)

    def _compute_first_stage_size(self, image_size: Size) -> Size:
        """Scale the longer side of `image_size` to the longer side of the input."""
        max_dimension = max(self.shape.size)
        scale = max_dimension / max(image_size)
        width, height = (ceil(dimension * scale) for dimension in image_size)
        if self.resize == "yolov5":  # rounding can exceed max_side; its second stage corrects that
            return Size(width, height)
        return Size(min(width, max_dimension), min(height, max_dimension))

    def _fit_in_two_stages(self, image_size: Size) -> tuple[float, float]:
        """Return the unrounded size after the second stage, which only downscales."""
        width, height = self._compute_first_stage_size(image_size)
        scale = min(self.shape.width / width, self.shape.height / height, 1)
        return width * scale, height * scale

    def _resize_with_opencv(self, image: Pixels, image_size: Size, target_size: Size) -> Pixels:
        if self.resize == "opencv-exact":
            image = _resize_bytes(image, target_size, cv2.INTER_LINEAR_EXACT)
            if self.shape.channels == 1:
                return cast(Pixels, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
            return image
        if self.resize in _TWO_STAGE_METHODS:
            uses_area = self.resize == "yolov5" and max(image_size) > max(self.shape.size)
            interpolation = cv2.INTER_AREA if uses_area else cv2.INTER_LINEAR
            image = _resize_bytes(image, self._compute_first_stage_size(image_size), interpolation)
        return _resize_bytes(image, target_size, cv2.INTER_LINEAR)


def _resize_bytes(image: Pixels, size: Size, interpolation: int) -> Pixels:
    return cast(Pixels, cv2.resize(image, size, interpolation=interpolation))
