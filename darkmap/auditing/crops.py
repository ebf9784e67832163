"""Verify that one image is a crop of another. Padding is the same relation, reversed.

A transform here is a 2 x 3 affine map between normalized image coordinates.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkmap.auditing.features import resize_to_area
from darkmap.auditing.similarity import is_same_image
from darkmap.boxes import FloatArray
from darkmap.images import Pixels
from darkmap.opencv import cv2

_COMPARISON_SIZE, _MARGIN = 128, 4  # pixels
_MIN_COVERAGE, _MAX_COVERAGE = 0.1, 0.98  # the inner image's area over the outer one's
_MAX_ZOOM_COVERAGE = 0.85  # at equal image sizes, more may be a camera that zooms or advances
_MIN_CORRELATION, _MIN_ESTIMATED_CORRELATION = 0.95, 0.6
_MAX_OVERHANG, _MAX_ESTIMATED_OVERHANG = 0.01, 0.08
_MAX_SKEW, _MAX_ESTIMATED_SKEW = 0.01, 0.08
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-4)


class Overlap(NamedTuple):
    """The result of aligning two images that show the same region."""

    correlation: float
    is_copy: bool  # one is a crop of the other, with no other change


def compute_coverage(transform: FloatArray) -> float:
    """Return the area of the source of `transform`, as a fraction of its target."""
    return float(np.linalg.det(transform[:, :2]))


def may_be_crop(transform: FloatArray) -> bool:
    """Return whether a `transform` estimated from keypoints is worth verifying on pixels."""
    return _MIN_COVERAGE <= compute_coverage(transform) <= _MAX_COVERAGE and _is_contained(
        transform, _MAX_ESTIMATED_OVERHANG, _MAX_ESTIMATED_SKEW
    )


def verify_crop(
    inner: Pixels, outer: Pixels, transform: FloatArray, *, has_equal_size: bool
) -> Overlap | None:
    """Refine `transform` from `inner` to `outer` and compare their pixels.

    Return None if the images do not show the same region.
    """
    inner = resize_to_area(inner, _COMPARISON_SIZE**2)
    inner_size = np.array(inner.shape[::-1])
    outer_size = np.maximum(inner_size / transform.diagonal(), 1).round().astype(int)
    outer = np.asarray(cv2.resize(outer, outer_size.tolist(), interpolation=cv2.INTER_AREA))
    to_inner, to_outer = _create_pixel_map(inner_size), _create_pixel_map(outer_size)
    # Padding bleeds into the outermost pixels, so they are left out of the comparison.
    inner = np.ascontiguousarray(inner[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN])
    to_inner[:2, 2] -= _MARGIN
    warp = to_outer @ np.vstack([transform, [0, 0, 1]]) @ np.linalg.inv(to_inner)
    if cv2.computeECC(inner, _warp_image(outer, warp[:2], inner)) < _MIN_ESTIMATED_CORRELATION:
        return None  # the refinement is slow, and most false candidates end here
    try:
        correlation, refined_warp = cv2.findTransformECC(
            inner, outer, warp[:2].astype(np.float32), cv2.MOTION_AFFINE, _ECC_CRITERIA
        )
    except cv2.error:  # the iteration diverged
        return None
    if not correlation >= _MIN_CORRELATION:
        return None
    transform = (np.linalg.inv(to_outer) @ np.vstack([refined_warp, [0, 0, 1]]) @ to_inner)[:2]
    aligned = _warp_image(outer, refined_warp, inner)
    is_copy = (
        compute_coverage(transform) <= (_MAX_ZOOM_COVERAGE if has_equal_size else _MAX_COVERAGE)
        and _is_contained(transform, _MAX_OVERHANG, _MAX_SKEW)
        and is_same_image(
            inner,
            aligned,
            is_resized=True,
            scale=np.ones(2),
        )
    )
    return Overlap(correlation, is_copy)


def _warp_image(image: Pixels, warp: NDArray[Any], template: Pixels) -> Pixels:
    """Sample `image` at the positions to which `warp` maps the pixels of `template`."""
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(
        image, warp, template.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return np.asarray(warped, np.uint8)


def _is_contained(transform: FloatArray, max_overhang: float, max_skew: float) -> bool:
    """Return whether `transform` maps the unit square to an axis-aligned part of itself."""
    corners = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]]) @ transform.T
    return bool(
        np.abs(corners - corners.clip(0, 1)).max() <= max_overhang
        and max(abs(transform[0, 1]), abs(transform[1, 0])) <= max_skew
        and transform.diagonal().min() >= _MIN_COVERAGE
    )


def _create_pixel_map(size: FloatArray) -> FloatArray:
    """Return the 3 x 3 map from normalized coordinates to pixel centers in an image of `size`."""
    return np.array([[size[0], 0, -0.5], [0, size[1], -0.5], [0, 0, 1]])
