"""Axis-aligned bounding boxes of the shapes that annotation tools write."""

import math
from collections.abc import Iterable, Sequence

type Corners = tuple[float, float, float, float]  # left, top, right, bottom


def bound_points(points: Sequence[Sequence[float]]) -> Corners:
    """Return the bounding box of `points`, each an x and a y."""
    x, y = zip(*points, strict=True)
    return min(x), min(y), max(x), max(y)


def bound_boxes(boxes: Iterable[Corners]) -> Corners:
    """Return the bounding box of the union of `boxes`."""
    return bound_points([corner for box in boxes for corner in (box[:2], box[2:])])


def bound_rotated_box(corners: Corners, degrees: float) -> Corners:
    """Return the bounding box of `corners` after a rotation by `degrees` about their centre."""
    if not degrees:
        return corners
    left, top, right, bottom = corners
    cosine, sine = _compute_absolute_direction(degrees)
    half_width, half_height = (right - left) / 2, (bottom - top) / 2
    return make_centred_box(
        left + half_width,
        top + half_height,
        half_width * cosine + half_height * sine,
        half_width * sine + half_height * cosine,
    )


def bound_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> Corners:
    """Return the bounding box of an ellipse with centre `x`, `y`, rotated by `degrees`."""
    cosine, sine = _compute_absolute_direction(degrees)
    half_width = math.hypot(radius_x * cosine, radius_y * sine)
    half_height = math.hypot(radius_x * sine, radius_y * cosine)
    return make_centred_box(x, y, half_width, half_height)


def make_centred_box(x: float, y: float, half_width: float, half_height: float) -> Corners:
    """Return the corners of the box with centre `x`, `y`."""
    return x - half_width, y - half_height, x + half_width, y + half_height


def _compute_absolute_direction(degrees: float) -> tuple[float, float]:
    radians = math.radians(degrees)
    return abs(math.cos(radians)), abs(math.sin(radians))
