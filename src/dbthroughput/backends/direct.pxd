from libc.stdint cimport int64_t

from dbthroughput.backends.prefetcher cimport Prefetcher
from dbthroughput.backends.source cimport Field, Sink
from dbthroughput.storage.read_queue cimport Extent


ctypedef struct Place:
    Extent extent
    const char *memory  # in place of the extent's bytes, where finding them has fetched them


# Knows where one table's records lie, for one thread. As a `Prefetcher`, it asks only for what it
# needs to tell that.
cdef class Placer(Prefetcher):
    cdef int descriptor

    # Returns 0 if there is no such record. `place` comes filled in for nothing in `descriptor`.
    cdef int locate(self, Field *locator, Place *place) except -1 nogil
    # Finds the record in what was read. Both are valid until the next call.
    cdef int parse(self, Field *locator, Field content, Field *key, Field *value) except -1 nogil
    # Hands it to the sink. By default, that is what `parse` finds.
    cdef int deliver(self, Sink *sink, Field *locator, Field content) except -1 nogil
