"""Merge the boxes that overlapping tiles detected for one object."""

from libc.stdint cimport int32_t, uint8_t

from darkmap._overlap cimport AREA, BOTTOM, BOX_LENGTH, LEFT, RIGHT, TOP, iou
from darkmap._spatial cimport SpatialIndex

import numpy as np


def merge_boxes(
    edges, is_truncated, score, class_id, view_index, tile_origins, tile_extent, iou_threshold
):
    """Return which rows represent an object. Complete their `edges` and `is_truncated` in place.

    Rows are sorted by `class_id`, then by `view_index`. A view is a tile, whose boxes lie within
    `tile_extent` of its row in `tile_origins`, or the full image, which comes last. In order of
    `score`, each box takes its truncated edges from other views, then suppresses its duplicates.
    """
    cdef _BoxMerger merger = _BoxMerger(
        edges, is_truncated, score, class_id, view_index, tile_origins, tile_extent, iou_threshold
    )
    cdef const Py_ssize_t[::1] order = np.argsort(-score, kind="stable")
    kept_flags = np.zeros(len(score), np.uint8)
    cdef uint8_t[::1] is_kept = kept_flags
    cdef Py_ssize_t rank, row
    with nogil:
        for rank in range(order.shape[0]):
            row = order[rank]
            if not merger.is_consumed[row]:
                merger.is_consumed[row] = is_kept[row] = True
                while merger.has_truncated_edge(row) and merger.extend_box(row):
                    pass
                merger.suppress_duplicates(row)
    return kept_flags.view(bool)


cdef class _BoxMerger:
    cdef float[:, ::1] edges
    cdef uint8_t[:, ::1] is_truncated
    cdef const float[::1] score
    cdef const int32_t[::1] class_group, view_index
    cdef const int32_t[:, ::1] tile_origins
    cdef float tile_width, tile_height, iou_threshold
    cdef SpatialIndex spatial_index  # stays valid, since only consumed boxes change
    cdef uint8_t[::1] is_consumed
    cdef int32_t[::1] duplicates

    def __init__(
        self, edges, is_truncated, score, class_id, view_index, tile_origins, tile_extent,
        iou_threshold,
    ):
        self.edges, self.is_truncated, self.score = edges, is_truncated, score
        self.view_index, self.tile_origins = view_index, tile_origins
        self.tile_width, self.tile_height = tile_extent
        self.iou_threshold = iou_threshold
        _, class_starts, class_group = np.unique(class_id, return_index=True, return_inverse=True)
        self.class_group = class_group.astype(np.int32)
        self.spatial_index = SpatialIndex(
            edges.astype(np.float64), np.append(class_starts, len(score)).astype(np.int64)
        )
        self.is_consumed = np.zeros(len(score), np.uint8)
        self.duplicates = np.empty(len(score), np.int32)

    cdef inline bint has_truncated_edge(self, Py_ssize_t row) noexcept nogil:
        cdef const uint8_t* flags = &self.is_truncated[row, 0]
        return flags[LEFT] or flags[TOP] or flags[RIGHT] or flags[BOTTOM]

    cdef void suppress_duplicates(self, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t index
        for index in range(self.find_duplicates(row)):
            self.is_consumed[self.duplicates[index]] = True

    cdef bint extend_box(self, Py_ssize_t row) noexcept nogil:
        # Merge with the best duplicate that covers more of the object. Return whether one exists.
        cdef Py_ssize_t index, side, other, best = -1
        for index in range(self.find_duplicates(row)):
            other = self.duplicates[index]
            if (best < 0 or self.has_priority(other, best)) and self.covers_more(other, row):
                best = other
        if best < 0:
            return False
        self.is_consumed[best] = True
        for side in range(4):
            if not self.has_truncated_edge(best) or self.extends_beyond(best, row, side):
                self.edges[row, side] = self.edges[best, side]
                self.is_truncated[row, side] = self.is_truncated[best, side]
        return True

    cdef inline bint has_priority(self, Py_ssize_t later, Py_ssize_t earlier) noexcept nogil:
        # Between equal scores the full view wins, then the earlier row.
        if self.score[later] != self.score[earlier]:
            return self.score[later] > self.score[earlier]
        return self.is_in_full_view(later) and not self.is_in_full_view(earlier)

    cdef inline bint is_in_full_view(self, Py_ssize_t row) noexcept nogil:
        return self.view_index[row] == self.tile_origins.shape[0]

    cdef bint covers_more(self, Py_ssize_t other, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t side
        for side in range(4):
            if self.is_truncated[row, side] and self.extends_beyond(other, row, side):
                return True
        return not self.has_truncated_edge(other)

    cdef inline bint extends_beyond(
        self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t side
    ) noexcept nogil:
        if side < RIGHT:
            return self.edges[row, side] < self.edges[other, side]
        return self.edges[row, side] > self.edges[other, side]

    cdef Py_ssize_t find_duplicates(self, Py_ssize_t row) noexcept nogil:
        # Store the rows in `duplicates`, in ascending order, and return their count.
        cdef const float* box = &self.edges[row, 0]
        cdef Py_ssize_t index, other, duplicate_count = 0
        cdef Py_ssize_t neighbor_count = self.spatial_index.query(
            self.class_group[row], box[LEFT], box[TOP], box[RIGHT], box[BOTTOM], &self.duplicates[0]
        )
        for index in range(neighbor_count):
            other = self.duplicates[index]
            if (
                not self.is_consumed[other]
                and self.view_index[other] != self.view_index[row]  # NMS has compared those
                and self.intersects_view(box, other)
                and self.is_same_object(row, other)
            ):
                self.duplicates[duplicate_count] = <int32_t>other
                duplicate_count += 1
        return duplicate_count

    cdef inline bint intersects_view(self, const float* box, Py_ssize_t other) noexcept nogil:
        if self.is_in_full_view(other):
            return True
        cdef const int32_t* origin = &self.tile_origins[self.view_index[other], 0]
        return (
            box[LEFT] - self.tile_width <= origin[0] < box[RIGHT]
            and box[TOP] - self.tile_height <= origin[1] < box[BOTTOM]
        )

    cdef bint is_same_object(self, Py_ssize_t row, Py_ssize_t other) noexcept nogil:
        # Clip each box at the other's truncated edges before computing the IoU.
        cdef float[BOX_LENGTH] a, b
        cdef Py_ssize_t side
        for side in range(4):
            a[side], b[side] = self.edges[row, side], self.edges[other, side]
            if self.is_truncated[row, side] and self.extends_beyond(other, row, side):
                b[side] = a[side]
            elif self.is_truncated[other, side] and self.extends_beyond(row, other, side):
                a[side] = b[side]
        a[AREA] = (a[RIGHT] - a[LEFT]) * (a[BOTTOM] - a[TOP])
        b[AREA] = (b[RIGHT] - b[LEFT]) * (b[BOTTOM] - b[TOP])
        return iou[float](a, b, 0, False) > self.iou_threshold
