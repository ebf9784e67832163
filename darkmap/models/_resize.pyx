"""Darknet's bilinear resize, in its single-precision order of operations.

The caller ensures that the rectangle lies inside the tensor and that the channel counts match.
"""

from libc.stdint cimport int32_t, uint8_t

import numpy as np

cdef float ONE = 1
cdef float[256] NORMALIZED = [value / 255.0 for value in range(256)]


def resize_image(
    const uint8_t[:, :, ::1] image, float[:, :, ::1] tensor,
    Py_ssize_t left, Py_ssize_t top, Py_ssize_t width, Py_ssize_t height,
):
    """Resize the BGR or grayscale `image` into a rectangle of the planar RGB `tensor`."""
    cdef Py_ssize_t row_count = image.shape[0], column_count = image.shape[1]
    cdef Py_ssize_t channels = image.shape[2]
    cdef float x_step = <float>(column_count - 1) / <float>max(width - 1, 1)
    cdef float y_step = <float>(row_count - 1) / <float>max(height - 1, 1)
    cdef int32_t[:, ::1] offsets = np.empty((width, 2), np.int32)
    cdef float[::1] x_weights = np.empty(width, np.float32)
    cdef float[:, :, ::1] resized_rows = np.empty((2, channels, width), np.float32)
    cdef Py_ssize_t[2] cached_rows = [-1, -1]  # the source rows in `resized_rows`, by parity
    cdef Py_ssize_t x, y, channel, row, upper, lower
    cdef float position, upper_weight, lower_weight
    cdef float* output
    cdef const float* upper_values
    cdef const float* lower_values
    if row_count == height and column_count == width:
        with nogil:
            _copy_image(image, tensor, left, top)
        return
    with nogil:
        for x in range(width):
            position = column_count - 1 if x == width - 1 else x * x_step
            offsets[x, 0] = <int32_t>(min(<Py_ssize_t>position, column_count - 1) * channels)
            offsets[x, 1] = <int32_t>(min(<Py_ssize_t>position + 1, column_count - 1) * channels)
            x_weights[x] = position - <int32_t>position
        for y in range(height):
            position = y * y_step
            upper = min(<Py_ssize_t>position, row_count - 1)
            lower = min(upper + 1, row_count - 1)
            upper_weight = ONE - (position - upper)
            # Darknet never adds the lower row to the last, which may leave it almost black.
            lower_weight = 0 if y == height - 1 else position - upper
            for row in range(upper, lower + 1):
                if cached_rows[row & 1] != row:
                    cached_rows[row & 1] = row
                    _resize_row(
                        &image[row, 0, 0], channels, &offsets[0, 0], &x_weights[0], width,
                        &resized_rows[row & 1, 0, 0],
                    )
            for channel in range(channels):
                output = &tensor[channels - 1 - channel, top + y, left]
                upper_values = &resized_rows[upper & 1, channel, 0]
                lower_values = &resized_rows[lower & 1, channel, 0]
                for x in range(width):
                    output[x] = upper_weight * upper_values[x] + lower_weight * lower_values[x]


cdef void _copy_image(
    const uint8_t[:, :, ::1] image, float[:, :, ::1] tensor, Py_ssize_t left, Py_ssize_t top
) noexcept nogil:
    cdef Py_ssize_t x, y, channel, channels = image.shape[2]
    for y in range(image.shape[0]):
        for channel in range(channels):
            for x in range(image.shape[1]):
                tensor[channels - 1 - channel, top + y, left + x] = NORMALIZED[image[y, x, channel]]


cdef inline void _resize_row(
    const uint8_t* row, Py_ssize_t channels, const int32_t* offsets, const float* x_weights,
    Py_ssize_t width, float* output,
) noexcept nogil:
    cdef Py_ssize_t x
    cdef const uint8_t* left_pixel
    cdef const uint8_t* right_pixel
    cdef float right_weight, left_weight
    for x in range(width):
        left_pixel, right_pixel = row + offsets[2 * x], row + offsets[2 * x + 1]
        right_weight = x_weights[x]
        left_weight = ONE - right_weight
        output[x] = (
            left_weight * NORMALIZED[left_pixel[0]] + right_weight * NORMALIZED[right_pixel[0]]
        )
        if channels == 3:
            output[width + x] = (
                left_weight * NORMALIZED[left_pixel[1]] + right_weight * NORMALIZED[right_pixel[1]]
            )
            output[2 * width + x] = (
                left_weight * NORMALIZED[left_pixel[2]] + right_weight * NORMALIZED[right_pixel[2]]
            )
