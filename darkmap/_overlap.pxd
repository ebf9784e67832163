# Intersection over union, shared by NMS and matching. A box is its corners and its area.

from cython cimport floating


cdef enum:
    LEFT, TOP, RIGHT, BOTTOM, AREA, BOX_LENGTH


cdef inline floating iou(
    const floating* a, const floating* b, floating pad, bint b_is_crowd
) noexcept nogil:
    # `pad` is 1 where a box includes its last pixel. For a crowd, the divisor is a's area.
    cdef floating width = min(a[RIGHT], b[RIGHT]) - max(a[LEFT], b[LEFT]) + pad
    cdef floating height = min(a[BOTTOM], b[BOTTOM]) - max(a[TOP], b[TOP]) + pad
    if width <= 0 or height <= 0:
        return 0
    cdef floating intersection = width * height
    cdef floating divisor = a[AREA] if b_is_crowd else a[AREA] + b[AREA] - intersection
    return intersection / divisor if divisor != 0 else 0
