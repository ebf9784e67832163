"""Ranking and matching for every protocol.

Callers validate: every array is contiguous and every index is in range.
"""

from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from darkmap._overlap cimport AREA, BOTTOM, BOX_LENGTH, LEFT, RIGHT, TOP, iou
from darkmap._sorting cimport sort_by_key, sort_key
from darkmap._spatial cimport SpatialIndex

import numpy as np


cdef enum:  # as in scoring.matching.Outcome
    FP, TP, IGNORED

cdef enum:  # as in scoring.matching.TruthKind
    ORDINARY, DIFFICULT, CROWD, ABSENT

cdef enum:
    BATCH_SIZE = 256  # detections that are loaded before any of them is matched

cdef enum:
    CORNERS, CORNER_AND_SIZE, CENTRE_AND_SIZE

_LAYOUTS = {
    "xyxy": CORNERS, "xywh": CORNER_AND_SIZE, "cxcywh": CENTRE_AND_SIZE, "yolo": CENTRE_AND_SIZE
}


cdef struct MatchRules:  # fields of scoring.protocols.Protocol
    double pixel_pad
    bint single_precision
    bint ordinary_first
    bint second_choice
    bint last_of_equals


cdef class _BoxReader:
    """Reads boxes of either precision and any layout as corners and area, without a copy."""

    cdef const float[:, ::1] float32_boxes
    cdef const double[:, ::1] float64_boxes
    cdef const int32_t[::1] image
    cdef const double[:, ::1] image_sizes
    cdef bint is_float32, clips
    cdef int layout
    cdef double pixel_pad, first_pixel

    def __init__(self, source, truth, protocol):
        self.clips = protocol.clips and truth.image_sizes is not None
        if self.clips:
            self.image, self.first_pixel = source.image, truth.first_pixel
            self.image_sizes = np.asarray(truth.image_sizes, float)
        self.is_float32 = source.boxes.dtype == np.float32
        if self.is_float32:
            self.float32_boxes = source.boxes
        else:
            self.float64_boxes = source.boxes
        self.layout, self.pixel_pad = _LAYOUTS[source.box_format], protocol.pixel_pad

    cdef inline void read_box(self, Py_ssize_t row, double* box) noexcept nogil:
        cdef double values[4]
        cdef double max_coordinate
        cdef int i
        for i in range(4):
            values[i] = (
                self.float32_boxes[row, i] if self.is_float32 else self.float64_boxes[row, i]
            )
        cdef double x = values[0], y = values[1], width = values[2], height = values[3]
        if self.layout == CORNERS:
            box[LEFT], box[TOP], box[RIGHT], box[BOTTOM] = x, y, width, height
            width, height = width - x, height - y
        elif self.layout == CORNER_AND_SIZE:
            box[LEFT], box[TOP], box[RIGHT], box[BOTTOM] = x, y, x + width, y + height
        else:
            box[LEFT], box[RIGHT] = x - width / 2, x + width / 2
            box[TOP], box[BOTTOM] = y - height / 2, y + height / 2
        if self.clips:
            for i in range(4):
                max_coordinate = self.image_sizes[self.image[row], i % 2] - self.first_pixel
                box[i] = min(max(box[i], -self.first_pixel), max_coordinate)
            width, height = box[RIGHT] - box[LEFT], box[BOTTOM] - box[TOP]
        box[AREA] = (width + self.pixel_pad) * (height + self.pixel_pad)

    cdef double[:, ::1] read_boxes(self, const int32_t[::1] rows):
        cdef double[:, ::1] boxes = np.empty((rows.shape[0], BOX_LENGTH))
        cdef Py_ssize_t i
        for i in range(rows.shape[0]):
            self.read_box(rows[i], &boxes[i, 0])
        return boxes


cdef MatchRules _get_match_rules(protocol):
    return MatchRules(
        protocol.pixel_pad, protocol.single_precision,
        protocol.ordinary_first, protocol.second_choice, protocol.last_of_equals,
    )


cdef inline double _compute_iou(
    const double* detection, const double* truth, bint is_crowd, const MatchRules* rules
) noexcept nogil:
    cdef float a[BOX_LENGTH]
    cdef float b[BOX_LENGTH]
    cdef int i
    cdef double overlap = iou[double](detection, truth, rules.pixel_pad, is_crowd)
    if overlap == 0 or not rules.single_precision:
        return overlap
    for i in range(BOX_LENGTH):
        a[i], b[i] = <float>detection[i], <float>truth[i]
    return iou[float](a, b, <float>rules.pixel_pad, is_crowd)


cdef inline Py_ssize_t _query_truths(
    SpatialIndex index, Py_ssize_t first, Py_ssize_t end, const double* box,
    const MatchRules* rules, int32_t* hits,
) noexcept nogil:
    # List a superset of the truths in `first:end` whose IoU with `box` is not 0, in ascending
    # order. The margin is twice `pixel_pad`, so that rounding cannot exclude one.
    cdef double margin = 2 * rules.pixel_pad
    cdef double[4] window = [
        box[LEFT] - margin, box[TOP] - margin, box[RIGHT] + margin, box[BOTTOM] + margin
    ]
    return index.query_range(first, end, window, hits)


cdef _compute_min_ious(thresholds, protocol):
    # Return the lowest IoU that matches at each of `thresholds`.
    rounded = np.asarray(thresholds, np.float32 if protocol.single_precision else float)
    if protocol.inclusive_iou:
        return rounded.astype(float)
    return np.maximum(np.nextafter(rounded.astype(float), np.inf), np.finfo(float).tiny)


def group_rows(const int32_t[::1] key, Py_ssize_t group_count, const int32_t[::1] rows=None):
    """Sort `rows` (by default all) stably by `key`. Return them and each group's start index."""
    cdef Py_ssize_t i, row, row_count = key.shape[0]
    cdef bint uses_all_rows = rows is None
    order, starts = np.empty(row_count, np.int32), np.zeros(group_count + 2, np.int64)
    cdef int32_t[::1] grouped_rows = order
    cdef int64_t[::1] cursor = starts
    with nogil:
        for i in range(row_count):
            cursor[key[i] + 2] += 1
        for i in range(group_count):
            cursor[i + 2] += cursor[i + 1]
        for i in range(row_count):
            row = i if uses_all_rows else rows[i]
            grouped_rows[cursor[key[row] + 1]] = <int32_t>row
            cursor[key[row] + 1] += 1
    return order, starts[:group_count + 1]


def sort_by_score(const floating[::1] score, int32_t[::1] order, const int64_t[::1] starts):
    """Sort each group of `order` in place and stably, by descending `score`."""
    cdef Py_ssize_t group, i, row_count, max_row_count = np.diff(starts).max(initial=0)
    cdef uint64_t[::1] keys = np.empty(2 * max_row_count + 1, np.uint64)
    cdef int32_t[::1] rows = np.empty(2 * max_row_count + 1, np.int32)
    with nogil:
        for group in range(starts.shape[0] - 1):
            row_count = starts[group + 1] - starts[group]
            for i in range(row_count):
                rows[i] = order[starts[group] + i]
                keys[i] = sort_key(score[rows[i]])
            sort_by_key(&keys[0], &rows[0], row_count)
            for i in range(row_count):
                order[starts[group] + i] = rows[i]


cdef struct Candidate:
    int32_t truth_index
    double iou


cdef struct ImageState:  # for the class that is being matched
    int32_t truth_end
    int32_t truth_count
    int32_t detection_count


cdef struct Workspace:  # buffers of one thread
    ImageState* image_states
    Candidate* candidates
    int32_t* hits


cdef class Matcher:
    """Matches ranked detections to truths, at several size ranges and IoU thresholds in one pass.

    Truths are numbered by their index in `ranking.truth_order`. The outputs that have one value
    for each truth are those of the first size range and the first threshold.
    """

    cdef MatchRules rules
    cdef _BoxReader box_reader
    cdef SpatialIndex spatial_index
    cdef const int32_t[::1] image, order, truth_image, limits
    cdef const int64_t[::1] starts, truth_starts
    cdef const double[:, ::1] truth_boxes
    cdef const uint8_t[::1] truth_kind
    cdef const double[::1] min_ious
    cdef const double[:, ::1] size_ranges
    cdef double lowest_min_iou
    cdef Py_ssize_t image_count
    cdef uint8_t[:, :, ::1] is_matched  # [size, truth, threshold]

    cdef readonly uint8_t[:, ::1] is_counted  # [size, truth]: whether a miss lowers recall
    cdef readonly uint8_t[:, :, ::1] outcomes  # [size, threshold, rank]
    cdef readonly int32_t[:, :, :, ::1] tp  # [class, size, lowest limit that keeps it, threshold]
    cdef readonly int32_t[::1] dropped_counts  # by class: detections past the last limit
    # By truth: its matching detection with the highest score, and that with the lowest row.
    cdef readonly int32_t[::1] matched_detection, first_detection
    cdef readonly double[::1] matched_iou, first_detection_iou

    def __init__(self, truth, detections, ranking, protocol, truth_kind, thresholds, size_ranges):
        self.rules = _get_match_rules(protocol)
        self.box_reader = _BoxReader(detections, truth, protocol)
        self.image, self.image_count = detections.image, ranking.image_count
        self.order, self.starts = ranking.order, ranking.starts
        rows, self.truth_starts = ranking.truth_order, ranking.truth_starts
        self.truth_boxes = _BoxReader(truth, truth, protocol).read_boxes(rows)
        self.truth_image, self.truth_kind = truth.image[rows], truth_kind[rows]
        self.min_ious = _compute_min_ious(thresholds, protocol)
        self.lowest_min_iou = min(self.min_ious)
        self.size_ranges, self.limits = size_ranges, np.array(protocol.limits, np.int32)

        # The index has one group for each class and image.
        is_group_start = np.diff(self.truth_image, prepend=-1, append=-1) != 0
        is_group_start[ranking.truth_starts] = True
        group_starts = np.flatnonzero(is_group_start).astype(np.int64)
        self.spatial_index = SpatialIndex(self.truth_boxes, group_starts)

        area = np.asarray(self.truth_boxes)[:, AREA] if truth.area is None else truth.area[rows]
        is_in_range = (size_ranges[:, :1] <= area) & (area <= size_ranges[:, 1:])
        self.is_counted = (is_in_range & (truth_kind[rows] == ORDINARY)).view(np.uint8)
        class_count, size_count = len(ranking.starts) - 1, len(size_ranges)
        self.is_matched = np.zeros((size_count, len(rows), len(thresholds)), np.uint8)
        self.outcomes = np.empty((size_count, len(thresholds), len(detections)), np.uint8)
        self.tp = np.zeros((class_count, size_count, len(self.limits), len(thresholds)), np.int32)
        self.dropped_counts = np.zeros(class_count, np.int32)
        self.matched_detection, self.first_detection = np.full((2, len(rows)), -1, np.int32)
        self.matched_iou, self.first_detection_iou = np.zeros((2, len(rows)))

    def match_classes(self, Py_ssize_t first_class, Py_ssize_t end_class):
        """Match the classes `first_class:end_class`. Threads may match disjoint ranges at once."""
        cdef Py_ssize_t class_id, capacity = self.truth_kind.shape[0] + 1
        cdef uint8_t[::1] states = np.zeros((self.image_count + 1) * sizeof(ImageState), np.uint8)
        cdef uint8_t[::1] candidates = np.empty(capacity * sizeof(Candidate), np.uint8)
        cdef int32_t[::1] hits = np.empty(capacity, np.int32)
        cdef Workspace workspace = Workspace(
            <ImageState*>&states[0], <Candidate*>&candidates[0], &hits[0]
        )
        with nogil:
            for class_id in range(first_class, end_class):
                self._match_class(class_id, &workspace)

    cdef void _match_class(self, Py_ssize_t class_id, const Workspace* workspace) noexcept nogil:
        cdef ImageState* states = workspace.image_states
        cdef Py_ssize_t t, batch, rank
        cdef Py_ssize_t first = self.starts[class_id], end = self.starts[class_id + 1]
        for t in range(self.truth_starts[class_id], self.truth_starts[class_id + 1]):
            states[self.truth_image[t]].truth_end = <int32_t>t + 1
            states[self.truth_image[t]].truth_count += 1
        for batch in range((end - first + BATCH_SIZE - 1) // BATCH_SIZE):
            rank = first + batch * BATCH_SIZE
            self._match_batch(class_id, rank, min(end - rank, BATCH_SIZE), workspace)
        for t in range(self.truth_starts[class_id], self.truth_starts[class_id + 1]):
            states[self.truth_image[t]].truth_count = 0
        for rank in range(first, end):
            states[self.image[self.order[rank]]].detection_count = 0

    cdef void _match_batch(
        self, Py_ssize_t class_id, Py_ssize_t first_rank, Py_ssize_t rank_count,
        const Workspace* workspace,
    ) noexcept nogil:
        # Consecutive ranks are scattered in memory. Loading them first overlaps the cache misses.
        cdef double boxes[BATCH_SIZE][BOX_LENGTH]
        cdef ImageState* states[BATCH_SIZE]
        cdef Py_ssize_t i, size, candidate_count, limit
        for i in range(rank_count):
            states[i] = workspace.image_states + self.image[self.order[first_rank + i]]
            self.box_reader.read_box(self.order[first_rank + i], boxes[i])
        self._initialize_outcomes(first_rank, rank_count, boxes)
        for i in range(rank_count):
            states[i].detection_count += 1
            if states[i].detection_count > self.limits[self.limits.shape[0] - 1]:
                self.outcomes[:, :, first_rank + i] = IGNORED
                self.dropped_counts[class_id] += 1
                continue
            if not states[i].truth_count:
                continue
            candidate_count = self._find_candidates(boxes[i], states[i], workspace)
            if not candidate_count:
                continue
            limit = 0
            while states[i].detection_count > self.limits[limit]:
                limit += 1
            for size in range(self.size_ranges.shape[0]):
                self._match_detection(
                    first_rank + i, size, workspace.candidates, candidate_count,
                    &self.tp[class_id, size, limit, 0],
                )

    cdef inline void _initialize_outcomes(
        self, Py_ssize_t first_rank, Py_ssize_t rank_count, const double (*boxes)[BOX_LENGTH]
    ) noexcept nogil:
        # An unmatched detection is IGNORED if it is outside the size range, and otherwise an FP.
        cdef uint8_t outcome[BATCH_SIZE]
        cdef Py_ssize_t size, i, t
        cdef double area, min_area, max_area
        for size in range(self.size_ranges.shape[0]):
            min_area, max_area = self.size_ranges[size, 0], self.size_ranges[size, 1]
            for i in range(rank_count):
                area = boxes[i][AREA]
                outcome[i] = IGNORED * (1 - (min_area <= area) * (area <= max_area))
            for t in range(self.min_ious.shape[0]):
                memcpy(&self.outcomes[size, t, first_rank], outcome, rank_count)

    cdef inline Py_ssize_t _find_candidates(
        self, const double* box, const ImageState* state, const Workspace* workspace
    ) noexcept nogil:
        # List the truths that `box` matches at the lowest threshold, and return their count.
        cdef int32_t truth_index, first = state.truth_end - state.truth_count
        cdef Py_ssize_t i, hit_count = state.truth_count, candidate_count = 0
        cdef double overlap
        cdef bint needs_overlap = self.lowest_min_iou > 0
        if needs_overlap:
            hit_count = _query_truths(
                self.spatial_index, first, state.truth_end, box, &self.rules, workspace.hits
            )
        for i in range(hit_count):
            truth_index = workspace.hits[i] if needs_overlap else first + <int32_t>i
            overlap = _compute_iou(
                box, &self.truth_boxes[truth_index, 0], self.truth_kind[truth_index] == CROWD,
                &self.rules,
            )
            if overlap >= self.lowest_min_iou and self.truth_kind[truth_index] != ABSENT:
                workspace.candidates[candidate_count] = Candidate(truth_index, overlap)
                candidate_count += 1
        return candidate_count

    cdef inline void _match_detection(
        self, Py_ssize_t rank, Py_ssize_t size, const Candidate* candidates,
        Py_ssize_t candidate_count, int32_t* tp,
    ) noexcept nogil:
        # Assign the detection at `rank` to one of `candidates` at each threshold.
        cdef Py_ssize_t t, threshold_count = self.min_ious.shape[0]
        cdef Py_ssize_t rank_count = self.outcomes.shape[2]
        cdef const double* min_ious = &self.min_ious[0]
        cdef uint8_t* outcome = &self.outcomes[size, 0, rank]
        cdef uint8_t* is_matched = &self.is_matched[size, 0, 0]
        cdef const uint8_t* is_counted = &self.is_counted[size, 0]
        cdef MatchRules rules = self.rules
        cdef const Candidate* best
        cdef int32_t truth_index
        cdef bint is_duplicate
        for t in range(threshold_count):
            best = _select_candidate(
                candidates, candidate_count, min_ious[t], is_matched + t, threshold_count,
                is_counted, &rules,
            )
            if best == NULL:
                continue
            truth_index = best.truth_index
            is_duplicate = is_matched[truth_index * threshold_count + t]
            is_matched[truth_index * threshold_count + t] = self.truth_kind[truth_index] == ORDINARY
            outcome[t * rank_count] = (
                IGNORED if not is_counted[truth_index] else FP if is_duplicate else TP
            )
            tp[t] += outcome[t * rank_count] == TP
            if size == 0 and t == 0 and is_counted[truth_index]:
                self._record_match(best, self.order[rank], is_duplicate)

    cdef inline void _record_match(
        self, const Candidate* candidate, int32_t row, bint is_duplicate
    ) noexcept nogil:
        cdef int32_t t = candidate.truth_index
        if not is_duplicate:
            self.matched_detection[t], self.matched_iou[t] = row, candidate.iou
        if not is_duplicate or row < self.first_detection[t]:
            self.first_detection[t], self.first_detection_iou[t] = row, candidate.iou


cdef inline const Candidate* _select_candidate(
    const Candidate* candidates, Py_ssize_t candidate_count, double min_iou,
    const uint8_t* is_matched, Py_ssize_t stride, const uint8_t* is_counted,
    const MatchRules* rules,
) noexcept nogil:
    cdef const Candidate* best = NULL
    cdef const Candidate* candidate
    cdef Py_ssize_t i
    cdef int32_t t
    for i in range(candidate_count):
        candidate, t = &candidates[i], candidates[i].truth_index
        if (candidate.iou < min_iou) | (rules.second_choice & is_matched[t * stride]):
            continue
        if best == NULL:
            best = candidate
        elif rules.ordinary_first and is_counted[t] != is_counted[best.truth_index]:
            best = candidate if is_counted[t] else best
        elif candidate.iou > best.iou or (candidate.iou == best.iou and rules.last_of_equals):
            best = candidate
    return best


def find_nearest_truths(
    truth, detections, protocol, const int32_t[::1] truth_order, const int64_t[::1] image_starts
):
    """Find the truth with the highest IoU for each detection: in its class, and in any other.

    Return the rows of `truth` (-1 for none), their IoU, and whether `protocol` would match that
    IoU, each by [detection, same or other class].
    """
    cdef MatchRules rules = _get_match_rules(protocol)
    cdef _BoxReader box_reader = _BoxReader(detections, truth, protocol)
    cdef double[:, ::1] truth_boxes = _BoxReader(truth, truth, protocol).read_boxes(truth_order)
    cdef SpatialIndex index = SpatialIndex(truth_boxes, image_starts)
    cdef const int32_t[::1] image = detections.image, class_id = detections.class_id
    cdef const int32_t[::1] truth_class = truth.class_id
    cdef int32_t[::1] hits = np.empty(len(truth) + 1, np.int32)
    rows, ious = np.full((len(detections), 2), -1, np.int32), np.zeros((len(detections), 2))
    cdef int32_t[:, ::1] nearest_row = rows
    cdef double[:, ::1] nearest_iou = ious
    cdef uint8_t[:, ::1] is_match = np.zeros((len(detections), 2), np.uint8)
    cdef double box[BOX_LENGTH]
    cdef double overlap, min_iou = _compute_min_ious(protocol.iou_thresh, protocol)
    cdef Py_ssize_t i, hit, hit_count, column
    with nogil:
        for i in range(image.shape[0]):
            box_reader.read_box(i, box)
            hit_count = _query_truths(
                index, image_starts[image[i]], image_starts[image[i] + 1], box, &rules, &hits[0]
            )
            for hit in range(hit_count):
                overlap = _compute_iou(box, &truth_boxes[hits[hit], 0], False, &rules)
                column = truth_class[truth_order[hits[hit]]] != class_id[i]
                if overlap > nearest_iou[i, column]:
                    nearest_row[i, column], nearest_iou[i, column] = truth_order[hits[hit]], overlap
                    is_match[i, column] = overlap >= min_iou
    return rows, ious, np.asarray(is_match).view(bool)
