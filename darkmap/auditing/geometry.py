"""Areas and overlaps of boxes given as left, top, right and bottom."""

from dataclasses import replace

import numpy as np

from darkmap.boxes import Detections, FloatArray, IntArray, Truth
from darkmap.scoring.spatial import find_overlapping_pairs

DUPLICATE_IOU = 0.95

type Box = tuple[float, float, float, float]


def convert_to_corners[Boxes: (Truth, Detections)](boxes: Boxes) -> Boxes:
    """Convert `boxes` to xyxy and keep their units, pixels or normalized."""
    if boxes.box_format == "yolo":
        boxes = replace(boxes, box_format="cxcywh")
    return boxes.to_format("xyxy")


def normalize_boxes(boxes: Truth | Detections, image_sizes: FloatArray) -> FloatArray:
    """Return normalized xyxy rows. They are NaN where `image_sizes` is needed and is NaN."""
    corners = convert_to_corners(boxes).boxes.astype(np.float64)  # type: ignore[type-var]
    if boxes.box_format == "yolo":
        return corners
    return corners / np.tile(image_sizes, 2)[boxes.image]


def round_box(corners: FloatArray) -> Box | None:
    """Round normalized `corners` for a finding, or return None if they are NaN."""
    left, top, right, bottom = (corners.round(6) + 0.0).tolist()
    return (left, top, right, bottom) if np.isfinite(corners).all() else None


def compute_areas(corners: FloatArray) -> FloatArray:
    """Return the area of each row of `corners`, or 0 if it is inverted."""
    return np.asarray((corners[:, 2:] - corners[:, :2]).clip(0).prod(axis=1))


def compute_intersections(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the area that each row of `first` shares with the same row of `second`."""
    top_left = np.maximum(first[:, :2], second[:, :2])
    return compute_areas(np.hstack([top_left, np.minimum(first[:, 2:], second[:, 2:])]))


def compute_ious(corners: FloatArray, box: Box) -> FloatArray:
    """Return the IoU of each row of `corners` with `box`."""
    box_array = np.array([box])
    intersections = compute_intersections(corners, box_array)
    unions = compute_areas(corners) + compute_areas(box_array) - intersections
    return intersections / np.maximum(unions, np.finfo(float).tiny)


def find_earlier_overlaps(corners: FloatArray, groups: IntArray, min_iou: float) -> IntArray:
    """Return for each row an earlier row of its group with at least `min_iou`, or -1."""
    earlier_rows = np.full(len(corners), -1)
    rows = np.flatnonzero(compute_areas(corners) > 0)
    # Equal boxes are merged first, because n of them would form n * n pairs.
    keys = np.column_stack([groups[rows], corners[rows]])
    _, first_indices, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    first_rows = rows[first_indices][inverse]
    earlier_rows[rows] = np.where(first_rows < rows, first_rows, -1)
    rows = rows[first_rows == rows]
    boxes = corners[rows], np.unique(groups[rows], return_inverse=True)[1]
    first, second, _ = find_overlapping_pairs(*boxes, *boxes, min_iou)
    later_rows, pair_indices = np.unique(second[first < second], return_index=True)
    earlier_rows[rows[later_rows]] = rows[first[first < second][pair_indices]]
    return earlier_rows
