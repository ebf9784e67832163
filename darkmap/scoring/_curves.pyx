"""AP and threshold counts from ranked outcomes.

AP is computed for several samples at once, each of which is a weighting of the images. The loops
over samples have no branches, so that they can be vectorised. Callers validate.
"""

cimport cython
from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

import numpy as np


cdef enum:  # outcomes, as in matching.Outcome
    FP, TP, IGNORED

cdef enum:
    MAX_SAMPLES = 64


cdef struct APMethod:
    int points  # recall levels; 0 integrates the area
    bint envelope
    bint single_recall
    bint trapezoid


cdef struct CurveState:  # of a pass over a precision-recall curve, from its last rank to its first
    double tp[MAX_SAMPLES]
    double fp[MAX_SAMPLES]  # excluding the FPs that all thresholds share
    double envelope[MAX_SAMPLES]  # the maximum precision so far
    double level_count[MAX_SAMPLES]  # recall levels reached
    double precision_sum[MAX_SAMPLES]


cdef inline void add_weights(
    double* sums, const int32_t* weight, Py_ssize_t sample_count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(sample_count):
        sums[i] += weight[i]


cdef inline void subtract_weights(
    double* sums, const int32_t* weight, Py_ssize_t sample_count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(sample_count):
        sums[i] -= weight[i]


cdef inline void count_recall_levels(
    CurveState* state, const double* truth_counts, Py_ssize_t sample_count, APMethod method
) noexcept nogil:
    # Only the nearest level depends on rounding, which follows each reference implementation.
    cdef Py_ssize_t i
    cdef double recall, nearest, steps = method.points - 1, step = 1 / steps
    for i in range(sample_count):
        recall = state.tp[i] / truth_counts[i]
        nearest = <int32_t>(recall * steps + 0.5)
        if method.trapezoid:
            state.level_count[i] = nearest + (1.0 if nearest * step < recall else 0.0)
        elif method.single_recall:
            state.level_count[i] = nearest + (1.0 if nearest / steps <= <float>recall else 0.0)
        else:
            state.level_count[i] = nearest + (1.0 if nearest * step <= recall else 0.0)


cdef inline void subtract_tp(
    CurveState* state, const int32_t* weight, const double* shared_fp, const double* truth_counts,
    Py_ssize_t sample_count, APMethod method,
) noexcept nogil:
    # Precision peaks and recall changes only at a TP, which counts `weight` times.
    cdef Py_ssize_t i, repetition
    cdef double precision, tp, passed_levels
    cdef double previous_level_count[MAX_SAMPLES]
    for i in range(sample_count):
        # A NaN precision never enters the envelope.
        precision = state.tp[i] / (state.tp[i] + state.fp[i] + shared_fp[i])
        state.envelope[i] = precision if precision > state.envelope[i] else state.envelope[i]
        previous_level_count[i] = state.level_count[i]
        state.tp[i] -= weight[i]
    if method.points:
        count_recall_levels(state, truth_counts, sample_count, method)
        for i in range(sample_count):
            passed_levels = previous_level_count[i] - state.level_count[i]
            state.precision_sum[i] += passed_levels * state.envelope[i]
    elif method.envelope:
        for i in range(sample_count):
            state.precision_sum[i] += weight[i] * state.envelope[i]
    else:
        for i in range(sample_count):
            for repetition in range(weight[i], 0, -1):
                tp = state.tp[i] + repetition
                state.precision_sum[i] += tp / (tp + state.fp[i] + shared_fp[i])


cdef inline double finalize_ap(
    const CurveState* state, Py_ssize_t i, double truth_count, APMethod method
) noexcept nogil:
    # Recall 0 has the maximum precision. A trapezoid halves it, and is 0 at recall 1.
    if not method.points:
        return state.precision_sum[i] / truth_count
    if method.trapezoid:
        return (state.precision_sum[i] - state.envelope[i] / 2) / (method.points - 1)
    return (state.precision_sum[i] + state.envelope[i]) / method.points


@cython.final
cdef class Curves:
    """Computes each class's AP at each IoU threshold, for several samples of the images."""

    cdef APMethod method
    cdef const uint8_t[:, ::1] outcomes  # [threshold, rank]
    cdef const uint8_t[::1] common_outcome  # of all thresholds; TP where they differ
    cdef const int32_t[::1] image, truth_image  # by rank, and by truth in order of class
    cdef const int64_t[::1] starts, truth_starts
    cdef bint weighted

    def __init__(self, outcomes, starts, truth_starts, image, truth_image, protocol):
        self.method = APMethod(
            protocol.points, protocol.envelope, protocol.single_recall, protocol.trapezoid
        )
        self.outcomes, self.starts, self.truth_starts = outcomes, starts, truth_starts
        self.common_outcome = outcomes[0] if len(outcomes) == 1 else _merge_outcomes(outcomes)
        self.image, self.truth_image, self.weighted = image, truth_image, image is not None

    def compute_ap(
        self, const int32_t[:, ::1] weights, double[:, :, ::1] ap,
        double[:, ::1] truth_counts, double[:, ::1] interpolated, Py_ssize_t first_class,
        Py_ssize_t end_class,
    ):
        """Fill the outputs for `first_class:end_class`. Threads may fill disjoint ranges at once.

        `weights` is by [image, sample], `ap` by [class, threshold, sample] and `truth_counts`
        by [class, sample]. `interpolated`, unless it is None, receives the precision of the
        first threshold and sample by [class, recall level].
        """
        assert weights.shape[1] <= MAX_SAMPLES
        cdef uint8_t[::1] buffer = np.empty(ap.shape[1] * sizeof(CurveState), np.uint8)
        cdef CurveState* states = <CurveState*>&buffer[0]
        cdef Py_ssize_t c, t, i, image, sample_count = weights.shape[1]
        cdef double divisors[MAX_SAMPLES]
        cdef bint is_interpolated = interpolated is not None
        with nogil:
            for c in range(first_class, end_class):
                if self.truth_starts[c] == self.truth_starts[c + 1]:
                    continue
                for i in range(self.truth_starts[c], self.truth_starts[c + 1]):
                    image = self.truth_image[i] if self.weighted else 0
                    add_weights(&truth_counts[c, 0], &weights[image, 0], sample_count)
                for i in range(sample_count):
                    divisors[i] = max(truth_counts[c, i], 1)
                memset(states, 0, buffer.shape[0])
                if sample_count == 1:  # inlined separately, without the loops over samples
                    self._integrate_class(
                        c, states, &weights[0, 0], 1, divisors,
                        &interpolated[c, 0] if is_interpolated else NULL,
                    )
                else:
                    self._integrate_class(c, states, &weights[0, 0], sample_count, divisors, NULL)
                for t in range(ap.shape[1]):
                    for i in range(sample_count):
                        ap[c, t, i] = finalize_ap(&states[t], i, divisors[i], self.method)

    cdef inline void _integrate_class(
        self, Py_ssize_t c, CurveState* states, const int32_t* weights, Py_ssize_t sample_count,
        const double* truth_counts, double* interpolated,
    ) noexcept nogil:
        # Sum all detections, then subtract them from the last rank to the first.
        cdef Py_ssize_t rank, t, level, end_level, threshold_count = self.outcomes.shape[0]
        cdef Py_ssize_t start = self.starts[c], end = self.starts[c + 1]
        cdef const int32_t* weight = weights
        cdef double shared_fp[MAX_SAMPLES]
        memset(shared_fp, 0, sizeof(shared_fp))
        while end > start and self.common_outcome[end - 1] != TP:
            end -= 1
        for rank in range(start, end):
            if self.weighted:
                weight = weights + self.image[rank] * sample_count
            if self.common_outcome[rank] == FP:
                add_weights(shared_fp, weight, sample_count)
            for t in range(threshold_count if self.common_outcome[rank] == TP else 0):
                if self.outcomes[t, rank] == TP:
                    add_weights(states[t].tp, weight, sample_count)
                elif self.outcomes[t, rank] == FP:
                    add_weights(states[t].fp, weight, sample_count)
        for t in range(threshold_count if self.method.points else 0):
            count_recall_levels(&states[t], truth_counts, sample_count, self.method)

        end_level = <Py_ssize_t>states.level_count[0]
        for rank in range(end - 1, start - 1, -1):
            if self.weighted:
                weight = weights + self.image[rank] * sample_count
            if self.common_outcome[rank] == FP:
                subtract_weights(shared_fp, weight, sample_count)
            for t in range(threshold_count if self.common_outcome[rank] == TP else 0):
                if self.outcomes[t, rank] == TP:
                    subtract_tp(
                        &states[t], weight, shared_fp, truth_counts, sample_count, self.method
                    )
                elif self.outcomes[t, rank] == FP:
                    subtract_weights(states[t].fp, weight, sample_count)
            if interpolated:
                for level in range(<Py_ssize_t>states.level_count[0], end_level):
                    interpolated[level] = states.envelope[0]
                end_level = <Py_ssize_t>states.level_count[0]
                interpolated[0] = states.envelope[0]


cdef _merge_outcomes(outcomes):
    merged = outcomes.min(axis=0)
    merged[merged != outcomes.max(axis=0)] = TP
    return merged


def draw_counts(Py_ssize_t unit_count, uint64_t first_sample, Py_ssize_t sample_count):
    """Draw `unit_count` units with replacement, and return their counts by [unit, sample].

    A sample depends only on its index, and is the same on every platform and NumPy version.
    """
    result = np.zeros((unit_count, sample_count), np.int32)
    cdef int32_t[:, ::1] counts = result
    cdef Py_ssize_t sample, i
    cdef uint64_t bits
    with nogil:
        for sample in range(sample_count):
            for i in range(unit_count):  # SplitMix64
                bits = ((first_sample + sample << 32) + i + 1) * 0x9E3779B97F4A7C15ULL
                bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL
                bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL
                counts[(bits >> 32) * <uint64_t>unit_count >> 32, sample] += 1
    return result


def count_above_thresholds(
    const floating[::1] score, const floating[::1] thresholds, const int32_t[::1] order,
    const int64_t[::1] starts, const uint8_t[::1] outcome, bint pooled,
):
    """Count detections above each of the ascending `thresholds`, by [outcome, class, threshold].

    If `pooled`, all classes are summed into one.
    """
    result = np.zeros((3, 1 if pooled else starts.shape[0] - 1, thresholds.shape[0]), np.int32)
    cdef int32_t[:, :, ::1] counts = result
    cdef int32_t running_counts[3]
    cdef Py_ssize_t c, t, rank, low, high, middle, kind
    with nogil:
        for c in range(starts.shape[0] - 1):
            running_counts[FP] = running_counts[TP] = running_counts[IGNORED] = 0
            rank = starts[c]
            for t in range(thresholds.shape[0] - 1, -1, -1):
                low, high = rank, starts[c + 1]
                if low < high and score[order[low]] <= thresholds[t]:
                    high = low
                while low < high:
                    middle = (low + high) // 2
                    if score[order[middle]] > thresholds[t]:
                        low = middle + 1
                    else:
                        high = middle
                while rank < low:
                    running_counts[outcome[rank]] += 1
                    rank += 1
                for kind in range(3):
                    counts[kind, 0 if pooled else c, t] += running_counts[kind]
    return result
