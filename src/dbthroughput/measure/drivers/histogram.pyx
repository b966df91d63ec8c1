"""Counts durations in 32 KiB, with 64 buckets for each doubling: none is wider than 1.6%."""

cimport cython

cdef extern from *:
    int __builtin_clzll(unsigned long long value) nogil


@cython.final
cdef class Histogram:
    cpdef void add(self, int64_t nanoseconds) noexcept nogil:
        cdef int shift = max(0, 63 - __builtin_clzll(nanoseconds | 1) - PRECISION_BITS)
        self.counts[(shift << PRECISION_BITS) + (nanoseconds >> shift)] += 1
        self.largest = max(self.largest, nanoseconds)

    def buckets(self):
        """Returns the middle, in nanoseconds, and the count of each bucket in use."""
        return [(middle_of(index), self.counts[index]) for index in range(BUCKETS) if self.counts[index]]


cdef int64_t middle_of(int64_t index) noexcept:
    cdef int shift = max(0, (index >> PRECISION_BITS) - 1)
    return ((index - (shift << PRECISION_BITS)) << shift) + ((<int64_t>1 << shift) >> 1)
