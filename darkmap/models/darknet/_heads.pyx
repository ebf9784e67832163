"""Darknet's decoding of detection heads, in its single-precision order of operations."""

from libc.math cimport exp, expf, fabsf, isnan, logf
from libc.stdint cimport int32_t

import numpy as np

cdef float ONE = 1, HALF = 0.5, FOUR = 4
cdef float MAX_MAGNITUDE = 1e18  # the product of two values up to this does not overflow


cdef inline float _sigmoid(float x) noexcept nogil:
    return ONE / (ONE + expf(-x))


cdef inline float _compute_min_logit(float probability) noexcept nogil:
    # A lower bound of the logit: comparing with it only skips exponentials, never candidates.
    return logf(probability / (ONE - probability)) - <float>0.01 if probability < 0.99 else 4


cdef class HeadDecoder:
    """Decodes the raw [anchor, entry, row, column] output of one head to boxes and scores.

    The other entries of a box are read only if the entry at `objectness_index` is at least
    `min_raw_objectness`, so an engine may leave them on its device.
    """

    cdef readonly Py_ssize_t entry_count, objectness_index
    cdef readonly float min_raw_objectness
    cdef bint is_region, is_gaussian, new_coords, softmax
    cdef Py_ssize_t class_count, column_count, row_count, cell_count
    cdef float min_score, min_objectness, scale_x_y, point_shift, anchor_unit_x, anchor_unit_y
    cdef const float[:, ::1] anchors
    cdef const int32_t[::1] parents

    def __init__(self, head, input_shape, float min_score):
        self.is_region = head.section.kind == "region"
        self.is_gaussian = head.section.kind == "Gaussian_yolo"
        self.new_coords, self.softmax = head.new_coords, head.softmax
        self.class_count = head.class_count
        self.objectness_index = 8 if self.is_gaussian else 4
        self.entry_count = self.objectness_index + 1 + self.class_count
        self.row_count, self.column_count = head.shape.height, head.shape.width
        self.cell_count = self.row_count * self.column_count
        self.scale_x_y, self.point_shift = head.scale_x_y, head.point_shift
        self.anchors = np.array(head.anchors, np.float32)
        self.parents = np.array(head.parents, np.int32)
        # [region] measures anchors in cells, and without a softmax its class scores may exceed 1.
        anchor_unit = head.shape if self.is_region else input_shape
        self.anchor_unit_x, self.anchor_unit_y = anchor_unit.width, anchor_unit.height
        self.min_score = self.min_objectness = min_score
        if self.is_region and not (head.softmax or head.parents):
            self.min_objectness = 0
        if head.min_objectness:
            self.min_objectness = np.nextafter(np.float32(head.min_objectness), np.float32(0))
        self.min_raw_objectness = (
            self.min_objectness if self.new_coords else _compute_min_logit(self.min_objectness)
        )

    def decode(self, const float[::1] raw):
        """Return [n, 4] boxes and [class, n] scores, or None if `raw` is not finite."""
        selection = self._select_candidates(raw)
        if selection is None:
            return None
        cdef const int32_t[:, ::1] positions = selection[0]
        cdef const float[::1] objectness = selection[1]
        cdef Py_ssize_t i, count = positions.shape[0]
        boxes = np.empty((count, 4), np.float32)
        scores = np.zeros((self.class_count, count), np.float32)
        cdef float[:, ::1] box_view = boxes, score_view = scores
        cdef float[::1] entries = np.empty(self.entry_count, np.float32)
        cdef bint is_finite = True
        with nogil:
            for i in range(count):
                is_finite &= self._gather_entries(
                    &raw[0], positions[i, 0], positions[i, 1], &entries[0]
                )
                self._decode_box(&entries[0], positions[i, 0], positions[i, 1], &box_view[i, 0])
                is_finite &= not isnan(box_view[i, 2]) and not isnan(box_view[i, 3])
                if self.is_region:
                    self._decode_region_scores(&entries[5], objectness[i], &score_view[0, i], count)
                else:
                    self._decode_yolo_scores(&entries[0], objectness[i], &score_view[0, i], count)
        return (boxes, scores) if is_finite else None

    def find_candidates(self, const float[::1] raw):
        """Return `cell * anchor count + anchor` for each box that `decode` gives for `raw`."""
        positions, _ = self._select_candidates(raw)
        return positions[:, 0] * self.anchors.shape[0] + positions[:, 1]

    cdef _select_candidates(self, const float[::1] raw):
        # Returns the (cell, anchor) and the objectness of each candidate; None if not finite.
        cdef Py_ssize_t count, box_count = self.cell_count * self.anchors.shape[0]
        if raw.shape[0] != box_count * self.entry_count:
            raise ValueError(f"expected {box_count * self.entry_count} values, got {raw.shape[0]}")
        positions, objectness = np.empty((box_count, 2), np.int32), np.empty(box_count, np.float32)
        cdef int32_t[:, ::1] position_view = positions
        cdef float[::1] objectness_view = objectness
        with nogil:
            count = self._filter_objectness(&raw[0], position_view, objectness_view)
        return None if count < 0 else (positions[:count], objectness[:count])

    cdef Py_ssize_t _filter_objectness(
        self, const float* raw, int32_t[:, ::1] positions, float[::1] objectness
    ) noexcept nogil:
        # Visits the boxes in Darknet's order, which later breaks ties in NMS.
        cdef Py_ssize_t cell, anchor, count = 0
        cdef Py_ssize_t stride = self.entry_count * self.cell_count
        cdef float value
        raw += self.objectness_index * self.cell_count
        for cell in range(self.cell_count):
            for anchor in range(self.anchors.shape[0]):
                value = raw[anchor * stride + cell]
                if not fabsf(value) <= MAX_MAGNITUDE:  # OpenCV turns overflow into FLT_MAX
                    return -1
                if value < self.min_raw_objectness:
                    continue
                objectness[count] = value if self.new_coords else _sigmoid(value)
                positions[count, 0], positions[count, 1] = <int32_t>cell, <int32_t>anchor
                count += objectness[count] > self.min_objectness
        return count

    cdef bint _gather_entries(
        self, const float* raw, Py_ssize_t cell, Py_ssize_t anchor, float* entries
    ) noexcept nogil:
        cdef Py_ssize_t i
        cdef bint is_finite = True
        for i in range(self.entry_count):
            entries[i] = raw[(anchor * self.entry_count + i) * self.cell_count + cell]
            is_finite &= fabsf(entries[i]) <= MAX_MAGNITUDE
        return is_finite

    cdef void _decode_box(
        self, const float* entries, Py_ssize_t cell, Py_ssize_t anchor, float* box
    ) noexcept nogil:
        cdef Py_ssize_t step = 2 if self.is_gaussian else 1
        cdef Py_ssize_t column = cell % self.column_count, row = cell // self.column_count
        cdef float x = entries[0], y = entries[step], w = entries[2 * step], h = entries[3 * step]
        cdef float shift = -HALF * (self.scale_x_y - ONE)
        if self.new_coords:
            box[2] = w * w * FOUR * self.anchors[anchor, 0] / self.anchor_unit_x
            box[3] = h * h * FOUR * self.anchors[anchor, 1] / self.anchor_unit_y
        else:
            x, y = _sigmoid(x), _sigmoid(y)
            box[2] = <float>(exp(w) * self.anchors[anchor, 0] / self.anchor_unit_x)
            box[3] = <float>(exp(h) * self.anchors[anchor, 1] / self.anchor_unit_y)
        box[0] = (<float>column + (x * self.scale_x_y + shift)) / self.column_count
        box[1] = (<float>row + (y * self.scale_x_y + shift)) / self.row_count
        if self.point_shift:
            box[0] += box[2] * self.point_shift
            box[1] += box[3] * self.point_shift

    cdef void _decode_yolo_scores(
        self, const float* entries, float objectness, float* scores, Py_ssize_t stride
    ) noexcept nogil:
        cdef const float* class_entries = entries + self.objectness_index + 1
        cdef float score, uncertainty = 0
        cdef float min_logit = _compute_min_logit(self.min_score / objectness)
        cdef Py_ssize_t i
        for i in range(4 if self.is_gaussian else 0):
            uncertainty += _sigmoid(entries[2 * i + 1])
        for i in range(self.class_count):
            if self.new_coords:
                score = objectness * class_entries[i]
            elif class_entries[i] < min_logit:
                continue
            else:
                score = <float>(
                    objectness * _sigmoid(class_entries[i]) * (1.0 - uncertainty / FOUR)
                )
            if score > self.min_score:
                scores[i * stride] = score

    cdef void _decode_region_scores(
        self, float* class_entries, float objectness, float* scores, Py_ssize_t stride
    ) noexcept nogil:
        cdef Py_ssize_t i
        if self.parents.shape[0]:
            i = self._find_deepest_class(class_entries)
            if i >= 0:
                scores[i * stride] = class_entries[i]
            return
        if self.softmax:
            _apply_softmax(class_entries, self.class_count)
        for i in range(self.class_count):
            if objectness * class_entries[i] > self.min_score:
                scores[i * stride] = objectness * class_entries[i]

    cdef Py_ssize_t _find_deepest_class(self, float* class_entries) noexcept nogil:
        # In a tree, a softmax over siblings is multiplied by their parent's probability.
        # Returns the last class with a probability above 0.5, or -1.
        cdef Py_ssize_t i, group_start = 0, deepest_class = -1
        for i in range(1, self.class_count + 1):
            if i == self.class_count or self.parents[i] != self.parents[group_start]:
                _apply_softmax(class_entries + group_start, i - group_start)
                group_start = i
        for i in range(self.class_count):
            if self.parents[i] >= 0:
                class_entries[i] *= class_entries[self.parents[i]]
            if class_entries[i] > HALF:
                deepest_class = i
        return deepest_class


cdef void _apply_softmax(float* values, Py_ssize_t count) noexcept nogil:
    cdef float total = 0, maximum = values[0]
    cdef Py_ssize_t i
    for i in range(count):
        maximum = max(maximum, values[i])
    for i in range(count):
        values[i] = <float>exp(values[i] - maximum)
        total += values[i]
    for i in range(count):
        values[i] /= total
