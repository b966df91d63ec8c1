"""A share of whole blocks, as a format stores them: row groups, or compressed parts."""

cimport cython
from libc.stdint cimport int64_t

from dbthroughput.backends.source cimport RecordSource, Sink
from dbthroughput.measure.compiled.orders cimport Order
from dbthroughput.measure.compiled.share cimport ReaderShare


@cython.final
cdef class BlockScan(ReaderShare):
    """Reads the blocks at the positions from `first` up to `last` in each pass of `order`.

    `scan_of` takes a block's number, and returns a share of its records from a single source.
    """

    cdef object scan_of
    cdef Order order
    cdef int64_t first, last, position
    cdef ReaderShare scan

    def __init__(self, sources, scan_of, Order order not None, first, last):
        super().__init__(sources)
        self.scan_of, self.order, self.first, self.last = scan_of, order, first, last
        self.begin_pass(0)

    cdef int begin_pass(self, int64_t number) except -1 nogil:
        self.order.begin_pass(number)
        self.position = self.first
        return self.leave_block()

    cdef int64_t read_batch(self, Sink *sink, int64_t count) except -1 nogil:
        cdef int64_t done = 0
        while done < count and (self.scan is not None or self.enter_block()):
            done += self.scan.read_batch(sink, count - done)
            if done < count:
                self.leave_block()
        return done

    cdef int enter_block(self) except -1 with gil:
        if self.position == self.last:
            return 0
        self.scan = self.scan_of(self.order.record_at(self.position))
        self.position += 1
        return 1

    cdef int leave_block(self) except -1 with gil:
        if self.scan is not None:
            (<RecordSource>self.scan.sources[0]).start_at(None)  # so that it lets go of its buffers
        self.scan = None
        return 0
