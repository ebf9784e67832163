"""Darknet's non-maximum suppression, in its single-precision order of operations.

Callers validate the arguments. Each call releases the GIL once, since many threads compete for it.
"""

from libc.math cimport fabsf, pow, sqrt
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc

from darkmap._overlap cimport AREA, BOTTOM, BOX_LENGTH, LEFT, RIGHT, TOP, iou
from darkmap._sorting cimport sort_by_key, sort_key

import numpy as np

cdef float MAX_COORDINATE = 1e18  # a decoded size can overflow; the square of this cannot
cdef float ROUNDING_MARGIN = 1e-6  # covers the rounding of a very small box's edges
cdef Py_ssize_t BOXES_PER_CELL = 4


cdef struct IndexList:
    int32_t* items
    Py_ssize_t size, capacity


cdef struct Box:
    float[BOX_LENGTH] edges
    float x, y
    int32_t index  # in the caller's array


cdef struct Axis:
    float origin, cells_per_unit


cdef struct Range:
    Py_ssize_t start, end


def suppress_overlaps(
    const float[:, ::1] boxes, const float[:, ::1] scores, float threshold, distance_power
):
    """Apply per-class NMS to `boxes` [n, 4] with `scores` [class, n]; a score of 0 is absent.

    A `threshold` of 1 suppresses nothing. With a `distance_power`, the overlap is the distance IoU.
    Return the remaining class ids, boxes and scores, in Darknet's order.
    """
    cdef _Suppressor suppressor = _Suppressor.__new__(_Suppressor)
    suppressor.box_count, suppressor.threshold = boxes.shape[0], threshold
    suppressor.uses_distance = distance_power is not None
    suppressor.distance_power = distance_power or 0
    cdef Py_ssize_t class_id
    if suppressor.box_count:
        suppressor.boxes = &boxes[0, 0]
        with nogil:
            suppressor.allocate_arrays()
            suppressor.build_grid()
            for class_id in range(scores.shape[0]):
                suppressor.suppress_class(<int32_t>class_id, &scores[class_id, 0])
    return suppressor.collect_detections(scores)


cdef class _Suppressor:
    """The state of NMS for one image.

    A uniform grid over the box centers limits each search to nearby boxes. The boxes that a box
    suppresses are found on demand, once for all classes.
    """

    cdef const float* boxes
    cdef Py_ssize_t box_count, grid_size
    cdef float threshold
    cdef bint uses_distance
    cdef double distance_power
    cdef Axis x_axis, y_axis
    cdef Box* grid_boxes  # sorted by cell, in row-major order
    cdef int32_t* cell_starts  # each cell's first index in `grid_boxes`
    cdef Range* overlap_ranges  # each box's items in `overlaps`; end is 0 until they are found
    cdef IndexList overlaps
    cdef int32_t* order  # Darknet sorts one array by each class in turn, which decides ties
    cdef int32_t* ranking
    cdef uint64_t* sort_keys
    cdef int32_t* suppressed_class  # the last class in which each box was suppressed
    cdef IndexList kept_classes, kept_boxes

    def __dealloc__(self):
        free(self.grid_boxes)
        free(self.cell_starts)
        free(self.overlap_ranges)
        free(self.overlaps.items)
        free(self.order)
        free(self.ranking)
        free(self.sort_keys)
        free(self.suppressed_class)
        free(self.kept_classes.items)
        free(self.kept_boxes.items)

    cdef int allocate_arrays(self) except -1 nogil:
        cdef Py_ssize_t index, count = self.box_count
        self.grid_size = <Py_ssize_t>sqrt(count // BOXES_PER_CELL) + 1
        self.grid_boxes = <Box*>_allocate_zeros(count, sizeof(Box))
        self.cell_starts = <int32_t*>_allocate_zeros(
            self.grid_size * self.grid_size + 1, sizeof(int32_t)
        )
        self.overlap_ranges = <Range*>_allocate_zeros(count, sizeof(Range))
        self.order = <int32_t*>_allocate_zeros(count, sizeof(int32_t))
        self.ranking = <int32_t*>_allocate_zeros(2 * count, sizeof(int32_t))
        self.sort_keys = <uint64_t*>_allocate_zeros(2 * count, sizeof(uint64_t))
        self.suppressed_class = <int32_t*>_allocate_zeros(count, sizeof(int32_t))
        for index in range(count):
            self.order[index], self.suppressed_class[index] = <int32_t>index, -1
        return _append_index(&self.overlaps, 0)  # a placeholder, so that no range ends at 0

    cdef void build_grid(self) noexcept nogil:
        # Counting sort of the boxes by cell.
        cdef Py_ssize_t index, cell
        self.x_axis, self.y_axis = self.fit_axis(0), self.fit_axis(1)
        for index in range(self.box_count):
            self.cell_starts[self.get_cell(index)] += 1
        for cell in range(self.grid_size * self.grid_size):
            self.cell_starts[cell + 1] += self.cell_starts[cell]
        for index in range(self.box_count):
            cell = self.get_cell(index)
            self.cell_starts[cell] -= 1
            self.grid_boxes[self.cell_starts[cell]] = self.get_box(index)

    cdef Axis fit_axis(self, Py_ssize_t column) noexcept nogil:
        # Span the centers that lie inside the image. The outer cells hold the others.
        cdef float center, minimum = 1, maximum = 0
        cdef Py_ssize_t index
        for index in range(self.box_count):
            center = self.boxes[4 * index + column]
            if 0 <= center <= 1:
                minimum, maximum = min(minimum, center), max(maximum, center)
        cdef Axis axis
        axis.origin = minimum
        axis.cells_per_unit = self.grid_size / max(maximum - minimum, ROUNDING_MARGIN)
        return axis

    cdef inline Py_ssize_t get_axis_index(self, Axis axis, float coordinate) noexcept nogil:
        cdef float position = (coordinate - axis.origin) * axis.cells_per_unit
        if position >= self.grid_size:
            return self.grid_size - 1
        return <Py_ssize_t>position if position > 0 else 0

    cdef inline Py_ssize_t get_cell(self, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t row = self.get_axis_index(self.y_axis, self.boxes[4 * index + 1])
        return row * self.grid_size + self.get_axis_index(self.x_axis, self.boxes[4 * index])

    cdef inline Box get_box(self, Py_ssize_t index) noexcept nogil:
        cdef const float* values = self.boxes + 4 * index
        cdef Box box
        box.x, box.y, box.index = values[0], values[1], <int32_t>index
        box.edges[LEFT], box.edges[RIGHT] = box.x - values[2] / 2, box.x + values[2] / 2
        box.edges[TOP], box.edges[BOTTOM] = box.y - values[3] / 2, box.y + values[3] / 2
        box.edges[AREA] = values[2] * values[3]
        return box

    cdef int suppress_class(self, int32_t class_id, const float* scores) except -1 nogil:
        cdef Py_ssize_t rank, item
        cdef int32_t index
        for rank in range(self.sort_by_score(scores)):
            index = self.order[rank]
            if self.suppressed_class[index] == class_id:
                continue
            _append_index(&self.kept_classes, class_id)
            _append_index(&self.kept_boxes, index)
            if self.threshold < 1 and not self.overlap_ranges[index].end:
                self.find_overlaps(index)
            for item in range(self.overlap_ranges[index].start, self.overlap_ranges[index].end):
                self.suppressed_class[self.overlaps.items[item]] = class_id
        return 0

    cdef Py_ssize_t sort_by_score(self, const float* scores) noexcept nogil:
        # Stable sort of `order` by descending score. Return the number of positive scores.
        cdef Py_ssize_t rank, index, scored_count = 0, unscored_start = self.box_count
        for index in range(self.box_count):
            scored_count += scores[index] > 0
        if not scored_count:
            return 0
        cdef Py_ssize_t scored_start = scored_count
        for rank in range(self.box_count - 1, -1, -1):
            index = self.order[rank]
            if scores[index] > 0:
                scored_start -= 1
                self.ranking[scored_start] = <int32_t>index
                self.sort_keys[scored_start] = sort_key(scores[index])
            else:
                unscored_start -= 1
                self.order[unscored_start] = <int32_t>index
        sort_by_key(self.sort_keys, self.ranking, scored_count)
        for rank in range(scored_count):
            self.order[rank] = self.ranking[rank]
        return scored_count

    cdef int find_overlaps(self, Py_ssize_t index) except -1 nogil:
        # Two boxes with an IoU over the threshold have centers within this many sides of either.
        cdef float radius = 1.01 * max(1 - self.threshold, (1 / self.threshold - 1) / 2)
        cdef float radius_x = radius * self.boxes[4 * index + 2] + ROUNDING_MARGIN
        cdef float radius_y = radius * self.boxes[4 * index + 3] + ROUNDING_MARGIN
        cdef Box box = self.get_box(index)
        cdef Py_ssize_t first_column = self.get_axis_index(self.x_axis, box.x - radius_x)
        cdef Py_ssize_t last_column = self.get_axis_index(self.x_axis, box.x + radius_x)
        cdef Py_ssize_t first_row = self.get_axis_index(self.y_axis, box.y - radius_y)
        cdef Py_ssize_t last_row = self.get_axis_index(self.y_axis, box.y + radius_y)
        cdef Py_ssize_t row, item
        cdef const int32_t* row_starts
        cdef const Box* other
        self.overlap_ranges[index].start = self.overlaps.size
        for row in range(first_row, last_row + 1):
            row_starts = self.cell_starts + row * self.grid_size
            for item in range(row_starts[first_column], row_starts[last_column + 1]):
                other = &self.grid_boxes[item]
                if (
                    fabsf(other.x - box.x) <= radius_x
                    and fabsf(other.y - box.y) <= radius_y
                    and other.index != index
                    and self.exceeds_threshold(&box, other)
                ):
                    _append_index(&self.overlaps, other.index)
        self.overlap_ranges[index].end = self.overlaps.size
        return 0

    cdef inline bint exceeds_threshold(self, const Box* box, const Box* other) noexcept nogil:
        cdef const float* a = &box.edges[0]
        cdef const float* b = &other.edges[0]
        cdef float overlap = iou[float](a, b, 0, False)
        if not (self.uses_distance and overlap > self.threshold):
            return overlap > self.threshold
        cdef float width = max(a[RIGHT], b[RIGHT]) - min(a[LEFT], b[LEFT])
        cdef float height = max(a[BOTTOM], b[BOTTOM]) - min(a[TOP], b[TOP])
        cdef float dx = box.x - other.x, dy = box.y - other.y
        cdef float distance_ratio = (dx * dx + dy * dy) / (width * width + height * height)
        return overlap - <float>pow(distance_ratio, self.distance_power) > self.threshold

    cdef tuple collect_detections(self, const float[:, ::1] scores):
        # Counting sort of the kept pairs by their box's position in `order`, then by class.
        cdef Py_ssize_t count = self.kept_boxes.size, item, rank, index, column, row = 0
        arrays = np.empty(count, np.int32), np.empty((count, 4), "f4"), np.empty(count, "f4")
        cdef int32_t[::1] output_classes = arrays[0]
        cdef float[:, ::1] output_boxes = arrays[1]
        cdef float[::1] output_scores = arrays[2]
        cdef int32_t* pair_counts = self.ranking  # reuses its two halves
        cdef int32_t* next_rows = self.ranking + self.box_count
        for index in range(self.box_count):
            pair_counts[index] = 0
        for item in range(count):
            pair_counts[self.kept_boxes.items[item]] += 1
        for rank in range(self.box_count):
            next_rows[self.order[rank]] = <int32_t>row
            row += pair_counts[self.order[rank]]
        for item in range(count):
            index = self.kept_boxes.items[item]
            row = next_rows[index]
            next_rows[index] += 1
            output_classes[row] = self.kept_classes.items[item]
            output_scores[row] = scores[output_classes[row], index]
            for column in range(4):
                output_boxes[row, column] = max(
                    min(self.boxes[4 * index + column], MAX_COORDINATE), -MAX_COORDINATE
                )
        return arrays


cdef void* _allocate_zeros(Py_ssize_t count, size_t item_size) except NULL nogil:
    cdef void* memory = calloc(count, item_size)
    if memory == NULL:
        _raise_memory_error()
    return memory


cdef inline int _append_index(IndexList* indices, int32_t value) except -1 nogil:
    cdef void* memory
    if indices.size == indices.capacity:
        indices.capacity = 2 * indices.capacity + 1024
        memory = realloc(indices.items, indices.capacity * sizeof(int32_t))
        if memory == NULL:
            _raise_memory_error()
        indices.items = <int32_t*>memory
    indices.items[indices.size] = value
    indices.size += 1
    return 0


cdef int _raise_memory_error() except -1 with gil:
    raise MemoryError
