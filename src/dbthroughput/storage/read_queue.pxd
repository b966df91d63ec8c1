from libc.stdint cimport int64_t, uint64_t


cdef extern from "<linux/aio_abi.h>" nogil:
    ctypedef unsigned long aio_context_t
    enum: IOCB_CMD_PREAD
    struct iocb:
        uint64_t aio_data, aio_buf, aio_nbytes
        int64_t aio_offset
        unsigned short aio_lio_opcode
        unsigned aio_fildes
    struct io_event:
        uint64_t data
        int64_t res


# Some bytes of a file that was opened with O_DIRECT.
ctypedef struct Extent:
    int descriptor  # below 0 if there is nothing to read
    bint closes  # the queue closes the descriptor afterwards
    int64_t offset, size


ctypedef struct Entry:
    Extent extent
    iocb request
    int64_t result, ring_end
    bint is_done


# Reads extents past the page cache, many at once, and hands them out in the order of their adding.
# One thread uses it at a time, in the process that made it.
cdef class ReadQueue:
    cdef aio_context_t context
    cdef readonly int pid
    cdef Entry *entries
    cdef iocb **batch
    cdef io_event *events
    cdef readonly int64_t capacity
    cdef int64_t first, submitted, end, in_flight  # the first three count all entries so far
    cdef char *mapping
    cdef char *ring
    cdef int64_t ring_size, ring_start, ring_end, bytes_added

    # Needs fewer than `capacity` entries. The read starts with a later call, beside a few others.
    cdef void add(self, Extent extent) noexcept nogil
    # Waits for the oldest, and removes it. Its bytes are valid until the next call of any method.
    # A failed or short read raises.
    cdef const char *take(self) except NULL nogil
    cdef void clear(self) noexcept nogil

    cdef int submit(self) except -1 nogil
    cdef int reap(self) except -1 nogil
    cdef char *room_for(self, int64_t size) except? NULL nogil
    cdef void remove_first(self) noexcept nogil
