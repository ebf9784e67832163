# A stable sort by descending score, shared by NMS and ranking.

from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy, memset


cdef inline uint64_t sort_key(double score) noexcept nogil:
    # Return an integer that decreases as `score` increases. Adding 0.0 makes -0.0 equal to 0.0.
    cdef uint64_t bits
    score += 0.0
    memcpy(&bits, &score, sizeof(bits))
    return bits if bits >> 63 else (~bits) << 1 >> 1


cdef inline void sort_by_key(uint64_t* keys, int32_t* items, Py_ssize_t count) noexcept nogil:
    # Sort `items` by `keys`, which are overwritten. Both must have a capacity of 2 * `count`.
    if count <= 48:
        _insertion_sort(keys, items, count)
    else:
        _radix_sort(keys, items, count, keys + count, items + count)


cdef inline void _insertion_sort(uint64_t* keys, int32_t* items, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef uint64_t key
    cdef int32_t item
    for i in range(1, count):
        key, item, j = keys[i], items[i], i
        while j and keys[j - 1] > key:
            keys[j], items[j] = keys[j - 1], items[j - 1]
            j -= 1
        keys[j], items[j] = key, item


cdef inline void _radix_sort(
    uint64_t* keys, int32_t* items, Py_ssize_t count, uint64_t* key_buffer, int32_t* item_buffer
) noexcept nogil:
    # Most significant digit first: two or three passes leave runs short enough for insertion sort.
    cdef int32_t ends[2049]
    cdef uint64_t min_key = keys[0], max_key = keys[0]
    cdef Py_ssize_t i, start = 0, size, digit, digit_count = min(count, 2048)
    cdef int shift = 0
    for i in range(count):
        min_key, max_key = min(min_key, keys[i]), max(max_key, keys[i])
    if min_key == max_key:
        return
    while (max_key - min_key) >> shift >= <uint64_t>digit_count:
        shift += 1

    memset(ends, 0, (digit_count + 1) * sizeof(int32_t))
    for i in range(count):
        ends[((keys[i] - min_key) >> shift) + 1] += 1
    for digit in range(digit_count):
        ends[digit + 1] += ends[digit]
    for i in range(count):
        digit = (keys[i] - min_key) >> shift
        key_buffer[ends[digit]], item_buffer[ends[digit]] = keys[i], items[i]
        ends[digit] += 1
    memcpy(keys, key_buffer, count * sizeof(uint64_t))
    memcpy(items, item_buffer, count * sizeof(int32_t))

    for digit in range(digit_count):
        size = ends[digit] - start
        if size > 48:
            _radix_sort(keys + start, items + start, size, key_buffer, item_buffer)
        elif size > 1:
            _insertion_sort(keys + start, items + start, size)
        start = ends[digit]
