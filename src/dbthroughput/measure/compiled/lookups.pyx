# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""A share whose records are fetched one by one from the key list."""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t

from dbthroughput.backends.prefetcher cimport INDEX, RECORD, REST, STAGES, Prefetcher
from dbthroughput.backends.source cimport Field, RecordSource, Sink
from dbthroughput.measure.compiled.orders cimport Order
from dbthroughput.measure.compiled.share cimport ReaderShare, note_part
from dbthroughput.system.current_part cimport enter_part

cdef extern from *:
    void __builtin_prefetch(const void *address) nogil

cdef enum:
    # Our own list is read at random too. Fetching it into the CPU's cache a few records early
    # keeps that from counting against the database.
    LOOKAHEAD = 4


@cython.final
cdef class Lookups(ReaderShare):
    """Reads the positions from `first` up to `last` in each pass of `order`.

    Record i has the locator `locators[bounds[i]:bounds[i + 1]]`, and lies in the first table
    whose entry in `table_ends` is above i. With a prefetcher for each table, it keeps the next
    `depth` records in flight.
    """

    cdef const unsigned char[::1] locators
    cdef const int64_t[::1] bounds, table_ends
    cdef Order order
    cdef int64_t first, last, position
    cdef int64_t upcoming[LOOKAHEAD]

    cdef tuple prefetchers
    cdef PyObject **prefetcher_of  # the same, for use without the GIL
    cdef int64_t leads[STAGES]
    cdef int64_t requested[STAGES]  # up to which position
    cdef int64_t quiet_until

    def __init__(
        self, sources, locators, bounds, table_ends, Order order, first, last, prefetchers=(), int64_t depth=0,
    ):
        super().__init__(sources)
        self.locators, self.bounds, self.table_ends = locators, bounds, table_ends
        self.order, self.first, self.last = order, first, last
        self.prefetchers = tuple([<Prefetcher?>each for each in prefetchers])
        self.prefetcher_of = PySequence_Fast_ITEMS(self.prefetchers)
        self.leads[INDEX], self.leads[RECORD], self.leads[REST] = 2 * depth, depth, (depth + 1) // 2
        self.begin_pass(0)

    def drain(self, int64_t batch_size):
        cdef int64_t batches = (max(0, self.requested[RECORD] - self.position) + batch_size - 1) // batch_size
        self.quiet_until = self.position + batches * batch_size
        return batches * batch_size

    cdef int begin_pass(self, int64_t number) except -1 nogil:
        cdef int64_t position
        self.order.begin_pass(number)
        self.position = self.quiet_until = self.first
        self.requested[INDEX] = self.requested[RECORD] = self.requested[REST] = self.first
        for position in range(self.first, self.first + LOOKAHEAD):
            self.draw(position)
        return 0

    cdef int64_t read_batch(self, Sink *sink, int64_t count) except -1 nogil:
        cdef int64_t position, record, soon
        cdef Py_ssize_t table, last_table = -1
        cdef Field locator
        count = min(count, self.last - self.position)
        for position in range(self.position, self.position + count):
            if self.leads[RECORD]:
                self.request_ahead(position)
            record = self.upcoming[<size_t>position % LOOKAHEAD]
            self.draw(position + LOOKAHEAD)
            soon = self.upcoming[<size_t>(position + LOOKAHEAD // 2) % LOOKAHEAD]
            __builtin_prefetch(&self.locators[self.bounds[soon]])
            locator = self.locator_of(record)
            table = self.table_of(record)
            if table != last_table:
                enter_part((<RecordSource>self.tables[table]).part)
                last_table = table
            (<RecordSource>self.tables[table]).fetch(sink, &locator)
            note_part(sink, <RecordSource>self.tables[table], 1)
        self.position += count
        return count

    cdef void request_ahead(self, int64_t position) noexcept nogil:
        cdef int64_t end = min(self.last, self.quiet_until) if position < self.quiet_until else self.last, record
        cdef Field locator
        cdef int stage
        for stage in range(STAGES):
            while self.requested[stage] < min(end, position + self.leads[stage]):
                record = self.order.record_at(self.requested[stage])
                locator = self.locator_of(record)
                (<Prefetcher>self.prefetcher_of[self.table_of(record)]).request(&locator, stage)
                self.requested[stage] += 1

    cdef inline Field locator_of(self, int64_t record) noexcept nogil:
        cdef int64_t start = self.bounds[record]
        return Field(self.bounds[record + 1] - start, <const char *>&self.locators[start])

    cdef inline void draw(self, int64_t position) noexcept nogil:
        cdef int64_t record = self.order.record_at(position) if position < self.last else 0
        self.upcoming[<size_t>position % LOOKAHEAD] = record
        __builtin_prefetch(&self.bounds[record])

    cdef inline Py_ssize_t table_of(self, int64_t record) noexcept nogil:
        # Without branches, which a random order would mispredict.
        cdef Py_ssize_t low = 0, size = self.table_count, half
        while size > 1:
            half = size >> 1
            low += half * (self.table_ends[low + half - 1] <= record)
            size -= half
        return low
