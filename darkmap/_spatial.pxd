# Declarations for kernels that query a SpatialIndex without the GIL.

from libc.stdint cimport int32_t, int64_t


cdef struct Node:
    double bounds[4]  # left, top, right and bottom of all boxes under the node
    int32_t first, end  # the node's range in SpatialIndex.rows
    int32_t next_node  # the first node after this subtree, in preorder


cdef class SpatialIndex:
    cdef const double[:, ::1] corners
    cdef const int64_t[::1] starts
    cdef int32_t[::1] rows
    cdef Node* nodes

    cdef Py_ssize_t query(
        self, Py_ssize_t group, double left, double top, double right, double bottom, int32_t* hits
    ) noexcept nogil
    cdef Py_ssize_t query_range(
        self, Py_ssize_t first, Py_ssize_t end, const double* window, int32_t* hits
    ) noexcept nogil
    cdef int32_t _build_subtree(self, int32_t node, int32_t first, int32_t end) noexcept nogil
    cdef void _partition(self, int32_t first, int32_t end, int32_t middle, int edge) noexcept nogil
