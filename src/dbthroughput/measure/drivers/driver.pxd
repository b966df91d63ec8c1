from libc.stdint cimport int64_t
from posix.time cimport clock_gettime, timespec
from posix.types cimport clockid_t

from dbthroughput.measure.drivers.histogram cimport Histogram


# A driver produces items for one thread, and starts over at the end of each pass. The loop calls
# it without the GIL, and counts all the time that it takes. Any fault raises.
cdef class Driver:
    cdef readonly int64_t batch_size  # or 0, to let the loop choose
    cdef int64_t short_batch_ns  # the loop enlarges batches that take less
    cdef readonly bint found_nothing  # a whole pass has just given no item, though it had records
    cdef readonly Histogram latencies  # of single items, if they are timed

    # Produce up to `count` items, and return how many there were. Fewer means that a pass has
    # ended. No pass beyond `max_passes` is begun.
    cdef int64_t produce(self, int64_t count, int64_t max_passes) except -1 nogil
    # The loop tells how long each batch took, unless it was empty.
    cdef void took(self, int64_t nanoseconds) noexcept nogil
    # The totals so far.
    cdef int64_t pass_count(self) noexcept nogil
    cdef int64_t byte_count(self) noexcept nogil


cdef inline int64_t now(clockid_t clock) noexcept nogil:
    cdef timespec time
    clock_gettime(clock, &time)
    return <int64_t>time.tv_sec * 1_000_000_000 + time.tv_nsec
