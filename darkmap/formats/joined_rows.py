"""Distinguish a polygon from YOLO rows that were concatenated without a newline.

Appending to a file that has no final newline adds each class id to the preceding height. Then n
boxes have the 4n + 1 columns of a polygon with 2n points.
"""

import math
import re
from collections.abc import Sequence
from itertools import batched

_HEIGHT_WITH_CLASS_ID = re.compile(r"\.\d{2,}$")
_MIN_FIXED_DECIMALS = 3
_MAX_OVERHANG = 0.05
_MIDPOINT_TOLERANCE = 0.001
_MIN_POLYGON_DIAGONAL_RATIO = 1.25

type _Point = tuple[float, ...]


def has_joined_fields(fields: list[str], class_count: int) -> bool:
    """Return whether each height in `fields`, but the last, could end in a class id."""
    if len(fields) % 4 != 1 or fields[1:3] == fields[-2:]:  # the latter is a closed polygon
        return False
    return all(
        _HEIGHT_WITH_CLASS_ID.search(height) and int(height[-1]) < class_count
        for height in fields[4:-1:4]
    )


def has_overlong_heights(fields: list[str]) -> bool:
    """Return whether `fields` have a fixed precision, which only the joined heights exceed."""
    decimal_counts = [len(field.partition(".")[2]) for field in fields]
    height_counts = decimal_counts[4:-1:4]
    del decimal_counts[4:-1:4]
    precision, *other_precisions = set(decimal_counts[1:])
    return not other_precisions and _MIN_FIXED_DECIMALS <= precision < min(height_counts)


def resembles_boxes(coordinates: Sequence[float]) -> bool:
    """Return whether `coordinates` are more plausible as centres and sizes than as a polygon.

    A polygon's vertex is nearer to the next vertex than to the one after it. Alternating centres
    and sizes are not.
    """
    points = list(batched(coordinates, 2, strict=True))
    if len(points) == 4:
        if len(set(points)) == 4 and _is_parallelogram(points):  # an oriented box
            return False
    elif any(
        max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) > 0.5 + _MAX_OVERHANG
        for x, y, width, height in batched(coordinates, 4, strict=True)
    ):
        return False
    edge_length, diagonal_length = (
        sum(map(math.dist, points, points[step:] + points[:step], strict=True)) for step in (1, 2)
    )
    return diagonal_length < _MIN_POLYGON_DIAGONAL_RATIO * edge_length


def _is_parallelogram(points: Sequence[_Point]) -> bool:
    """Return whether the four `points`, in any order, form two segments with one midpoint."""
    first, *other_points = points
    center = [sum(values) / 4 for values in zip(*points, strict=True)]
    midpoints = (
        [(a + b) / 2 for a, b in zip(first, other_point, strict=True)]
        for other_point in other_points
    )
    return any(math.dist(midpoint, center) < _MIDPOINT_TOLERANCE for midpoint in midpoints)
