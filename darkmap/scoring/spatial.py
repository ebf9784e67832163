"""Spatial joins between sets of boxes, in O(n log n) time plus the number of intersections."""

import numpy as np

from darkmap import _core
from darkmap._spatial import SpatialIndex
from darkmap.boxes import FloatArray, IndexArray, IntArray


def find_overlapping_pairs(
    corners_a: FloatArray,
    groups_a: IntArray,
    corners_b: FloatArray,
    groups_b: IntArray,
    min_iou: float,
) -> tuple[IndexArray, IndexArray, FloatArray]:
    """Return the row of a, the row of b and the IoU of each pair with at least `min_iou`.

    The corners are xyxy arrays of shape (n, 4). The groups hold an integer for each box, such as
    its image, and only boxes of one group are paired. Pairs are sorted by the row of a, then of b.
    With `min_iou` 0, they are the pairs that intersect or touch.
    """
    for corners, groups in ((corners_a, groups_a), (corners_b, groups_b)):
        if corners.shape != (len(groups), 4):
            raise ValueError(f"expected corners of shape ({len(groups)}, 4); found {corners.shape}")
    unique_groups, inverse = np.unique(np.append(groups_a, groups_b), return_inverse=True)
    group_index_a, group_index_b = np.split(inverse.astype(np.int32), [len(groups_a)])
    order_b, starts = _core.group_rows(group_index_b, len(unique_groups))
    index = SpatialIndex(np.ascontiguousarray(corners_b[order_b], np.float64), starts)
    windows = np.ascontiguousarray(corners_a, np.float64)
    rows_a, indexed_rows, iou = index.find_pairs(windows, group_index_a, min_iou)
    return rows_a, order_b[indexed_rows], iou
