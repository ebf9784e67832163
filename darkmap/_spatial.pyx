"""A static spatial index of axis-aligned boxes, which keeps dense scenes from costing O(n²).

Callers validate: every array is contiguous and every index is in range.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport free, malloc, qsort

from darkmap._overlap cimport AREA, BOTTOM, BOX_LENGTH, LEFT, RIGHT, TOP, iou

import numpy as np


cdef enum:
    # A leaf holds 4 to 8 boxes, so a tree of n boxes has fewer than n / 2 nodes.
    MAX_LEAF_SIZE = 8
    # A group of at most this size is scanned, which is faster than building a tree for it.
    MAX_SCAN_SIZE = 32


cdef inline bint _intersects(const double* a, const double* b) noexcept nogil:
    cdef bint intersects_in_x = (a[LEFT] <= b[RIGHT]) & (b[LEFT] <= a[RIGHT])
    return intersects_in_x & (a[TOP] <= b[BOTTOM]) & (b[TOP] <= a[BOTTOM])


cdef int _compare_rows(const void* a, const void* b) noexcept nogil:
    return (<const int32_t*>a)[0] - (<const int32_t*>b)[0]


cdef inline void _copy_with_area(const double* corners, double* box) noexcept nogil:
    box[LEFT], box[TOP], box[RIGHT], box[BOTTOM] = corners[0], corners[1], corners[2], corners[3]
    box[AREA] = (box[RIGHT] - box[LEFT]) * (box[BOTTOM] - box[TOP])


@cython.final
cdef class SpatialIndex:
    """One bounding-box tree for each group of boxes, such as the objects of one image.

    Each row of `corners` starts with left, top, right and bottom. Group g is the rows
    `starts[g]:starts[g + 1]`; by default, all rows are one group. A node is split at the median of
    the edge that varies most, which separates boxes by size as well as by position. The tree of
    a group that starts at row r is stored in preorder from node r // 2. Queries are thread-safe.
    """

    def __init__(self, corners, starts=None):
        self.corners = corners
        self.starts = np.array([0, len(corners)], np.int64) if starts is None else starts
        self.rows = np.arange(len(corners), dtype=np.int32)
        self.nodes = <Node*>malloc((self.corners.shape[0] // 2 + 1) * sizeof(Node))
        if self.nodes == NULL:
            raise MemoryError()
        cdef Py_ssize_t group
        cdef int32_t first, end
        with nogil:
            for group in range(self.starts.shape[0] - 1):
                first, end = <int32_t>self.starts[group], <int32_t>self.starts[group + 1]
                if end - first > MAX_SCAN_SIZE:
                    self._build_subtree(first // 2, first, end)

    def __dealloc__(self):
        free(self.nodes)

    def find_pairs(self, const double[:, ::1] windows, const int32_t[::1] groups, double min_iou):
        """Return the window row, indexed row and IoU of each intersecting pair, in sorted order.

        Window i is compared with group `groups[i]`. Pairs with an IoU below `min_iou` are omitted.
        """
        cdef int32_t[::1] hits = np.empty(np.diff(self.starts).max(initial=0) + 1, np.int32)
        cdef int32_t[:, ::1] pairs = np.empty((windows.shape[0] + hits.shape[0], 2), np.int32)
        cdef double[::1] ious = np.empty(pairs.shape[0])
        cdef Py_ssize_t row, i, hit_count, pair_count = 0
        cdef double window[BOX_LENGTH]
        cdef double box[BOX_LENGTH]
        with nogil:
            for row in range(windows.shape[0]):
                _copy_with_area(&windows[row, 0], window)
                hit_count = self.query_range(
                    self.starts[groups[row]], self.starts[groups[row] + 1], window, &hits[0]
                )
                if pair_count + hit_count > pairs.shape[0]:
                    with gil:
                        pairs = np.concatenate([pairs, pairs])
                        ious = np.concatenate([ious, ious])
                for i in range(hit_count):
                    _copy_with_area(&self.corners[hits[i], 0], box)
                    ious[pair_count] = iou[double](window, box, 0, False)
                    pairs[pair_count, 0], pairs[pair_count, 1] = <int32_t>row, hits[i]
                    pair_count += not ious[pair_count] < min_iou
        window_rows, indexed_rows = np.asarray(pairs)[:pair_count].T
        return window_rows, indexed_rows, np.asarray(ious)[:pair_count]

    cdef Py_ssize_t query(
        self, Py_ssize_t group, double left, double top, double right, double bottom, int32_t* hits
    ) noexcept nogil:
        # Write the rows of `group` that intersect or touch the window to `hits`, in ascending
        # order, and return their count. `hits` must have the capacity of the whole group.
        cdef double[4] window = [left, top, right, bottom]
        return self.query_range(self.starts[group], self.starts[group + 1], window, hits)

    cdef Py_ssize_t query_range(
        self, Py_ssize_t first, Py_ssize_t end, const double* window, int32_t* hits
    ) noexcept nogil:
        # As `query`, for the group whose rows are `first:end`.
        cdef Py_ssize_t i, hit_count = 0
        if end - first <= MAX_SCAN_SIZE:
            for i in range(first, end):
                hits[hit_count] = <int32_t>i
                hit_count += _intersects(window, &self.corners[i, 0])
            return hit_count
        cdef const Node* node = self.nodes + first // 2
        cdef const Node* end_node = self.nodes + node.next_node
        while node != end_node:
            if not _intersects(window, node.bounds):
                node = self.nodes + node.next_node
                continue
            if node.end - node.first <= MAX_LEAF_SIZE:
                for i in range(node.first, node.end):
                    hits[hit_count] = self.rows[i]
                    hit_count += _intersects(window, &self.corners[self.rows[i], 0])
            node += 1
        if hit_count > 1:
            qsort(hits, hit_count, sizeof(int32_t), _compare_rows)
        return hit_count

    cdef int32_t _build_subtree(self, int32_t node, int32_t first, int32_t end) noexcept nogil:
        # Build the subtree of `rows[first:end]` at index `node`, and return the next free index.
        cdef double[4] lowest = [INFINITY, INFINITY, INFINITY, INFINITY]
        cdef double[4] highest = [-INFINITY, -INFINITY, -INFINITY, -INFINITY]
        cdef int32_t i, next_node = node + 1, middle = first + (end - first) // 2
        cdef int edge, split_edge = 0
        for i in range(first, end):
            for edge in range(4):
                lowest[edge] = min(lowest[edge], self.corners[self.rows[i], edge])
                highest[edge] = max(highest[edge], self.corners[self.rows[i], edge])
        if end - first > MAX_LEAF_SIZE:
            for edge in range(4):
                if highest[edge] - lowest[edge] > highest[split_edge] - lowest[split_edge]:
                    split_edge = edge
            self._partition(first, end, middle, split_edge)
            next_node = self._build_subtree(next_node, first, middle)
            next_node = self._build_subtree(next_node, middle, end)
        cdef Node* root = self.nodes + node
        root.bounds[LEFT], root.bounds[TOP] = lowest[LEFT], lowest[TOP]
        root.bounds[RIGHT], root.bounds[BOTTOM] = highest[RIGHT], highest[BOTTOM]
        root.first, root.end, root.next_node = first, end, next_node
        return next_node

    cdef void _partition(self, int32_t first, int32_t end, int32_t middle, int edge) noexcept nogil:
        # Quickselect on `edge`. Pivots are pseudorandom, because sorted grids are common input.
        cdef int32_t* rows = &self.rows[0]
        cdef int32_t low, high, last = end - 1
        cdef uint64_t state = end
        cdef double pivot
        while first < last:
            state = state * 6364136223846793005ULL + 1
            pivot = self.corners[rows[first + <int32_t>(state >> 33) % (last - first + 1)], edge]
            low, high = first, last
            while low <= high:
                while self.corners[rows[low], edge] < pivot:
                    low += 1
                while self.corners[rows[high], edge] > pivot:
                    high -= 1
                if low <= high:
                    rows[low], rows[high] = rows[high], rows[low]
                    low += 1
                    high -= 1
            if middle <= high:
                last = high
            elif middle >= low:
                first = low
            else:
                return
