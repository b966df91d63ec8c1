from libc.stdint cimport int64_t, uint64_t


# Maps a position in a pass to a record, by arithmetic alone: readers and engines that share a seed
# agree without sharing state, and a new pass costs nothing.
cdef class Order:
    cdef uint64_t size, seed, key

    cdef void begin_pass(self, int64_t number) noexcept nogil
    cdef int64_t record_at(self, int64_t position) noexcept nogil
