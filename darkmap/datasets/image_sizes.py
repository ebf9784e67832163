"""Check the image sizes that annotations state against those of the image files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from darkmap.boxes import BoolArray, FloatArray, Truth
from darkmap.errors import DarkmapError, ImageError, format_count, format_examples, get_logger
from darkmap.formats.dataset import Dataset
from darkmap.formats.indexing import group_rows
from darkmap.formats.interpretations import LAYOUT_PRIOR_MARGIN, Interpretation, Layout
from darkmap.images import ImageHeader, orient_corners, read_image_header

log = get_logger(__name__)

_MAX_OVERHANG = 0.02  # of the image's side, by which a box may exceed the image it was drawn on


def apply_image_sizes(
    dataset: Dataset,
    sizes: FloatArray | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    has_pixel_detections: bool = False,
) -> Dataset:
    """Give `dataset` the `sizes` of its image files, which default to those in their headers.

    Where the labels state another size, their boxes refer either to that size or to the file's.
    `options["image_sizes_from"]` selects one. Otherwise a size that cannot contain the boxes is
    ruled out, and if both remain they become `dataset.layouts`. With `has_pixel_detections`, the
    detections may refer to the labels' size too, so the default is to convert nothing.
    """
    truth, declared_sizes = dataset.truth, dataset.truth.image_sizes
    paths = truth.image_paths or (dataset.origins.image_files if dataset.origins else ())
    if declared_sizes is None and (partial_sizes := _get_partial_sizes(dataset)) is not None:
        sizes = _read_actual_sizes(paths, partial_sizes) if sizes is None else sizes
        if not (sizes > 0).all():
            return dataset
        declared_sizes = np.where((partial_sizes > 0).all(axis=1)[:, None], partial_sizes, sizes)
    if sizes is None:
        if declared_sizes is None or not paths:
            return dataset
        sizes = _read_actual_sizes(paths, declared_sizes)
    unconverted = replace(truth, image_sizes=sizes)
    if (
        declared_sizes is None
        or truth.box_format == "yolo"
        or np.array_equal(declared_sizes, sizes)
    ):
        return replace(dataset, truth=unconverted)

    mismatch = _SizeMismatch(truth, paths, declared_sizes, sizes, has_pixel_detections)
    if choice := (options or {}).get("image_sizes_from"):
        converted = mismatch.convert(mismatch.differs) if choice == "labels" else unconverted
        return replace(dataset, truth=converted)
    uses_labels, is_ambiguous = mismatch.classify_images(dataset)
    mismatch.log_warning(dataset)
    if not is_ambiguous.any():
        return replace(dataset, truth=mismatch.convert(uses_labels))
    ambiguous_images = np.flatnonzero(is_ambiguous).tolist()
    example = truth.image_names[ambiguous_images[0]]
    layouts = [
        Interpretation(
            Layout(mismatch.convert(uses_labels | is_ambiguous), affected_images=ambiguous_images),
            "the boxes in the image sizes that the labels state",
            "--image-sizes-from labels",
        ),
        Interpretation(
            Layout(mismatch.convert(uses_labels), affected_images=ambiguous_images),
            f"the boxes in the actual sizes of images such as {example!r}",
            "--image-sizes-from images",
        ),
    ]
    default, alternative = layouts[::-1] if has_pixel_detections else layouts
    layouts = [default._replace(prior_margin=LAYOUT_PRIOR_MARGIN), alternative]
    return replace(dataset, truth=default.value.boxes, layouts=layouts)


class _SizeMismatch:
    """The images of `truth` whose `stated_sizes` differ from their `actual_sizes`."""

    def __init__(
        self,
        truth: Truth,
        paths: Sequence[str | None],
        declared_sizes: FloatArray,
        actual_sizes: FloatArray,
        rescales_boxes: bool,
    ) -> None:
        self._truth, self._rescales_boxes = truth, rescales_boxes
        self._stated_sizes, self._actual_sizes = declared_sizes, actual_sizes
        self._corners = truth.to_format("xyxy").boxes.astype(np.float64)
        self.differs: BoolArray = np.asarray((declared_sizes != actual_sizes).any(axis=1))
        self._is_swapped = self.differs & (declared_sizes == actual_sizes[:, ::-1]).all(axis=1)
        # The images whose labels state the size before EXIF orientation.
        self._transposed_headers: dict[int, ImageHeader] = {}
        for image in np.flatnonzero(self._is_swapped).tolist() if paths else ():
            if (header := read_image_header(paths[image] or "")).is_transposed:
                self._transposed_headers[image] = header

    def classify_images(self, dataset: Dataset) -> tuple[BoolArray, BoolArray]:
        """Return masks of the images that must use the stated size, and that may use either."""
        fits_declared_size = self._contains_boxes(self._stated_sizes)
        fits_actual = self._contains_boxes(self._actual_sizes)
        has_boxes = np.bincount(self._truth.image, minlength=len(self.differs)) > 0
        # Resizing does not swap the sides, so without EXIF orientation that is a metadata error.
        is_metadata_error = self._is_swapped.copy()
        is_metadata_error[list(self._transposed_headers)] = False
        is_convertible = self.differs & has_boxes & ~is_metadata_error
        if self._rescales_boxes:
            return np.zeros_like(has_boxes), is_convertible & fits_declared_size
        if (is_rotated := is_metadata_error & fits_declared_size & ~fits_actual).any():
            image = int(is_rotated.argmax())
            message = (
                f"{self._describe_image(image)}, and its boxes fit only the stated size, so it was "
                "rotated after labelling; correct the image or the labels, or pass "
                "--image-sizes-from labels or images"
            )
            file = dataset.get_label_file(image)
            raise DarkmapError(message, kind="image_size_mismatch", file=file)
        uses_labels = is_convertible & fits_declared_size & ~fits_actual
        return uses_labels, is_convertible & (fits_declared_size == fits_actual)

    def convert(self, uses_labels: BoolArray) -> Truth:
        """Return the ground truth in which the images of `uses_labels` use their stated size."""
        truth, corners, is_resized = self._truth, self._corners.copy(), uses_labels.copy()
        rows_by_image = group_rows(truth.image, len(uses_labels))
        for image, header in self._transposed_headers.items():
            if uses_labels[image]:
                rows, is_resized[image] = rows_by_image[image], False
                corners[rows] = orient_corners(corners[rows], header)
        sizes = np.where(is_resized[:, None], self._stated_sizes, self._actual_sizes)
        if self._rescales_boxes:  # pixel detections do not scale with the image's size
            corners *= np.tile(self._actual_sizes / sizes, 2)[truth.image]
            sizes = self._actual_sizes
        converted = replace(truth, boxes=corners, box_format="xyxy").to_format(truth.box_format)
        is_changed = (corners != self._corners).any(axis=1, keepdims=True)
        boxes = np.where(is_changed, converted.boxes, truth.boxes)
        return replace(truth, boxes=boxes, image_sizes=sizes)

    def log_warning(self, dataset: Dataset) -> None:
        image_count = format_count(int(self.differs.sum()), "image")
        log.warning(
            f"{dataset.info.file}: the labels state another size than the file has for "
            f"{image_count}: {self._describe_image(int(self.differs.argmax()))}"
        )

    def _contains_boxes(self, sizes: FloatArray) -> BoolArray:
        limits = sizes[self._truth.image] * (1 + _MAX_OVERHANG) + 1
        outside_images = self._truth.image[(self._corners[:, 2:] > limits).any(axis=1)]
        return np.asarray(np.bincount(outside_images, minlength=len(sizes)) == 0)

    def _describe_image(self, image: int) -> str:
        declared_size, actual = (
            "{:g} x {:g}".format(*sizes[image])
            for sizes in (self._stated_sizes, self._actual_sizes)
        )
        return f"{self._truth.image_names[image]!r} is {actual}, not {declared_size}"


def _get_partial_sizes(dataset: Dataset) -> FloatArray | None:
    """Return the stated sizes, with 0 for unknown ones, if the labels state any for pixel boxes."""
    sizes = dataset.origins.stated_sizes if dataset.origins else None
    if sizes is None or dataset.truth.box_format == "yolo" or dataset.layouts[1:]:
        return None
    return sizes if sizes.any() else None


def _read_actual_sizes(paths: Sequence[str | None], declared_sizes: FloatArray) -> FloatArray:
    """Read each image's size. Saved detections need no pixels, so a failure is only a warning."""
    sizes, unreadable_paths = declared_sizes.copy(), []
    for image, path in enumerate(paths):
        if path is None:
            continue
        try:
            sizes[image] = read_image_header(path)[:2]
        except ImageError:
            unreadable_paths.append(path)
    if unreadable_paths:
        image_count = format_count(len(unreadable_paths), "unreadable image")
        log.warning(f"cannot check the size of {image_count}: {format_examples(unreadable_paths)}")
    return sizes
