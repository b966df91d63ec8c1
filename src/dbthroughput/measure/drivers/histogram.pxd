cimport cython
from libc.stdint cimport int64_t

cdef enum:
    PRECISION_BITS = 6
    BUCKETS = 4096


@cython.final
cdef class Histogram:
    cdef int64_t counts[BUCKETS]
    cdef readonly int64_t largest

    cpdef void add(self, int64_t nanoseconds) noexcept nogil
