"""The input and output transforms of Winograd's F(4,3), on NCHW tensors.

A call covers the rows of tiles from `first_row` to `end_row`, numbered through the whole batch.
A transformed tensor is [patch point, channel * tile], and its rows may be padded. The matrices
must come from the interpolation points 0, a, -a, b, -b and infinity, whose symmetry is used here.
Callers validate the arguments.

Each transform is a vertical and a horizontal pass. Between them, a channel is held as six lines,
each with four values for every tile, so that both passes are loops that the compiler vectorizes.
"""

import numpy as np


cdef extern from *:
    """
    typedef const float* __restrict Source;
    typedef float* __restrict Target;
    """
    # Pointers that do not alias.
    ctypedef const float* Source
    ctypedef float* Target


cdef enum:
    TILE_SIZE = 4
    PATCH_SIZE = 6


cdef struct InputMatrix:
    float row0[PATCH_SIZE]
    float row1[PATCH_SIZE]
    float row2[PATCH_SIZE]
    float row3[PATCH_SIZE]
    float row4[PATCH_SIZE]
    float row5[PATCH_SIZE]


cdef struct OutputMatrix:
    float row0[PATCH_SIZE]
    float row1[PATCH_SIZE]
    float row2[PATCH_SIZE]
    float row3[PATCH_SIZE]


cdef struct PatchLine:
    float v0, v1, v2, v3, v4, v5


cdef struct TileLine:
    float v0, v1, v2, v3


def transform_input(
    const float[:, :, :, ::1] images, Py_ssize_t first_row, Py_ssize_t end_row,
    const float[:, ::1] matrix, float[:, ::1] points,
):
    """Write the transformed 6×6 patches of `images`, padded by 1, to `points`. `matrix` is B^T."""
    cdef Py_ssize_t height = images.shape[2], width = images.shape[3]
    cdef Py_ssize_t row_count = _count_tiles(height), column_count = _count_tiles(width)
    cdef Py_ssize_t tile_count = (end_row - first_row) * column_count
    cdef Py_ssize_t channel, row, y, i, tile
    # Row 6 stays zero. The lines have a margin of one tile at each end.
    cdef float[:, ::1] lines = np.zeros((PATCH_SIZE + 1, (tile_count + 2) * TILE_SIZE), np.float32)
    # Item t is 0 if tile t starts a row, so that the patch must not read across it, and else 1.
    cdef float[::1] is_joined = np.empty(tile_count + 1, np.float32)
    cdef const float* sources[PATCH_SIZE]
    cdef float* t[PATCH_SIZE]
    cdef InputMatrix coefficients = (<const InputMatrix*>&matrix[0, 0])[0]
    with nogil:
        for tile in range(tile_count + 1):
            is_joined[tile] = tile % column_count != 0
        for channel in range(images.shape[1]):
            for row in range(first_row, end_row):
                for i in range(PATCH_SIZE):
                    y = row % row_count * TILE_SIZE + i - 1
                    if 0 <= y < height:
                        sources[i] = &images[row // row_count, channel, y, 0]
                    else:
                        sources[i] = &lines[PATCH_SIZE, 0]
                    t[i] = &lines[i, ((row - first_row) * column_count + 1) * TILE_SIZE]
                _transform_input_columns(
                    &coefficients, width, sources, t[0], t[1], t[2], t[3], t[4], t[5]
                )
            for y in range(PATCH_SIZE):
                for i in range(PATCH_SIZE):
                    t[i] = &points[y * PATCH_SIZE + i, channel * tile_count]
                _transform_input_rows(
                    &coefficients, tile_count, &lines[y, TILE_SIZE], &is_joined[0],
                    t[0], t[1], t[2], t[3], t[4], t[5],
                )


def transform_output(
    const float[:, ::1] products, Py_ssize_t first_row, Py_ssize_t end_row,
    const float[:, ::1] matrix, const float[::1] bias, float slope, float[:, :, :, ::1] images,
):
    """Write the 4×4 tiles of `products` to `images`. `matrix` is A^T.

    Add `bias`, then apply a leaky ReLU with `slope`, which is from 0 to 1.
    """
    cdef Py_ssize_t height = images.shape[2], width = images.shape[3]
    cdef Py_ssize_t row_count = _count_tiles(height), column_count = _count_tiles(width)
    cdef Py_ssize_t tile_count = (end_row - first_row) * column_count
    cdef Py_ssize_t channel, row, y, i
    # The last four rows receive the output rows that are below the image.
    cdef float[:, ::1] lines = np.empty((PATCH_SIZE + TILE_SIZE, tile_count * TILE_SIZE), "f4")
    cdef float* t[TILE_SIZE]
    cdef OutputMatrix coefficients = (<const OutputMatrix*>&matrix[0, 0])[0]
    with nogil:
        for channel in range(images.shape[1]):
            for y in range(PATCH_SIZE):
                _transform_output_rows(
                    &coefficients, tile_count, &products[y * PATCH_SIZE, channel * tile_count],
                    products.shape[1], &lines[y, 0],
                )
            for row in range(first_row, end_row):
                for i in range(TILE_SIZE):
                    y = row % row_count * TILE_SIZE + i
                    if y < height:
                        t[i] = &images[row // row_count, channel, y, 0]
                    else:
                        t[i] = &lines[PATCH_SIZE + i, 0]
                _transform_output_columns(
                    &coefficients, width, &lines[0, (row - first_row) * column_count * TILE_SIZE],
                    lines.shape[1], bias[channel], slope, t[0], t[1], t[2], t[3],
                )


cdef inline Py_ssize_t _count_tiles(Py_ssize_t length) noexcept nogil:
    return (length + TILE_SIZE - 1) // TILE_SIZE


cdef inline void _transform_input_columns(
    const InputMatrix* matrix, Py_ssize_t width, const float** sources,
    Target t0, Target t1, Target t2, Target t3, Target t4, Target t5,
) noexcept nogil:
    cdef Py_ssize_t x
    cdef PatchLine line
    for x in range(width):
        line = _multiply_input_matrix(
            matrix, sources[0][x], sources[1][x], sources[2][x], sources[3][x], sources[4][x],
            sources[5][x],
        )
        t0[x], t1[x], t2[x], t3[x], t4[x], t5[x] = (
            line.v0, line.v1, line.v2, line.v3, line.v4, line.v5
        )


cdef inline void _transform_input_rows(
    const InputMatrix* matrix, Py_ssize_t tile_count, Source source, Source is_joined,
    Target t0, Target t1, Target t2, Target t3, Target t4, Target t5,
) noexcept nogil:
    cdef Py_ssize_t tile, x
    cdef PatchLine line
    for tile in range(tile_count):
        x = tile * TILE_SIZE
        line = _multiply_input_matrix(
            matrix, source[x - 1] * is_joined[tile], source[x], source[x + 1], source[x + 2],
            source[x + 3], source[x + 4] * is_joined[tile + 1],
        )
        t0[tile], t1[tile], t2[tile], t3[tile], t4[tile], t5[tile] = (
            line.v0, line.v1, line.v2, line.v3, line.v4, line.v5
        )


cdef inline void _transform_output_rows(
    const OutputMatrix* matrix, Py_ssize_t tile_count, Source source, Py_ssize_t stride,
    Target target,
) noexcept nogil:
    cdef Py_ssize_t tile, x
    cdef TileLine line
    for tile in range(tile_count):
        line, x = _multiply_output_matrix(matrix, source + tile, stride), tile * TILE_SIZE
        target[x], target[x + 1], target[x + 2], target[x + 3] = line.v0, line.v1, line.v2, line.v3


cdef inline void _transform_output_columns(
    const OutputMatrix* matrix, Py_ssize_t width, Source source, Py_ssize_t stride, float bias,
    float slope, Target t0, Target t1, Target t2, Target t3,
) noexcept nogil:
    cdef Py_ssize_t x
    cdef TileLine line
    for x in range(width):
        line = _multiply_output_matrix(matrix, source + x, stride)
        t0[x], t1[x] = _apply_leaky(line.v0 + bias, slope), _apply_leaky(line.v1 + bias, slope)
        t2[x], t3[x] = _apply_leaky(line.v2 + bias, slope), _apply_leaky(line.v3 + bias, slope)


cdef inline float _apply_leaky(float value, float slope) noexcept nogil:
    return max(value, slope * value)


cdef inline PatchLine _multiply_input_matrix(
    const InputMatrix* matrix, float x0, float x1, float x2, float x3, float x4, float x5
) noexcept nogil:
    # The rows of B^T for a and -a differ only in the signs of the odd columns; likewise for b.
    cdef float even_a = matrix.row1[2] * x2 + matrix.row1[4] * x4
    cdef float odd_a = matrix.row1[1] * x1 + matrix.row1[3] * x3
    cdef float even_b = matrix.row3[2] * x2 + matrix.row3[4] * x4
    cdef float odd_b = matrix.row3[1] * x1 + matrix.row3[3] * x3
    cdef PatchLine line
    line.v0 = matrix.row0[0] * x0 + matrix.row0[2] * x2 + matrix.row0[4] * x4
    line.v1, line.v2 = even_a + odd_a, even_a - odd_a
    line.v3, line.v4 = even_b + odd_b, even_b - odd_b
    line.v5 = matrix.row5[1] * x1 + matrix.row5[3] * x3 + matrix.row5[5] * x5
    return line


cdef inline TileLine _multiply_output_matrix(
    const OutputMatrix* matrix, const float* x, Py_ssize_t stride
) noexcept nogil:
    # Row i of A^T holds the interpolation points to the power of i.
    cdef float sum_a = x[stride] + x[2 * stride], difference_a = x[stride] - x[2 * stride]
    cdef float sum_b = x[3 * stride] + x[4 * stride], difference_b = x[3 * stride] - x[4 * stride]
    cdef TileLine line
    line.v0 = x[0] + sum_a + sum_b
    line.v1 = matrix.row1[1] * difference_a + matrix.row1[3] * difference_b
    line.v2 = matrix.row2[1] * sum_a + matrix.row2[3] * sum_b
    line.v3 = matrix.row3[1] * difference_a + matrix.row3[3] * difference_b + x[5 * stride]
    return line
