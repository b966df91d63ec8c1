from libc.stdint cimport int64_t


cdef extern from "sink.h" nogil:
    ctypedef struct Sink:
        char *buffer
        size_t capacity
        const char *key
        const char *value
        size_t key_size, value_size
        int64_t bytes

    int sink_grow(Sink *sink, size_t size)
    int sink_take(Sink *sink, const char *key, size_t key_size, const char *value, size_t value_size)


cdef class RecordSource:
    # Read the next `count` records into `sink`, and return how many there were. Fewer than
    # `count` means the true end of the data, after which only `rewind` may be called; any fault
    # raises. A batch, not a record, so that the call costs nothing next to the reading.
    cdef int64_t read(self, Sink *sink, int64_t count) except -1 nogil

    # Go back to before the first record, where a new source stands.
    cdef int rewind(self) except -1 nogil


cdef inline int out_of_memory() except -1 with gil:
    raise MemoryError("no memory for a copy of one record")
