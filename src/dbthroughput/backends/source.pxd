from libc.stdint cimport int64_t


cdef extern from "sink.h" nogil:
    ctypedef struct Sink:
        char *buffer
        size_t capacity
        const char *key
        const char *value
        size_t key_size, value_size
        int64_t bytes
        bint inspected
        bint keys_only
        bint takes_most
        int *parts
        void *objects

    int sink_grow(Sink *sink, size_t size)
    char *sink_place(Sink *sink, const char *key, size_t key_size, const char *value, size_t value_size)
    int sink_take(Sink *sink, const char *key, size_t key_size, const char *value, size_t value_size)


ctypedef struct Field:
    size_t size
    const char *data


# One table, for one thread at a time. A new source stands before the first record. Any fault
# raises. After the end of the data, only the `start` methods and `fetch` may be called.
#
# Its locators are those of the format's `Table`, so both engines can use one list of them.
cdef class RecordSource:
    cdef public int part  # its number in the dataset
    cdef readonly bint is_sorted  # by the bytes of the keys
    cdef readonly bint needs_gil  # so callers should take it once, around many calls

    # Go to just before the record at `locator`, or before the first for None.
    cdef int start_at(self, bytes locator) except -1
    # Go to just before the first key that is at least `key`. Requires `is_sorted`.
    cdef int start_at_key(self, bytes key) except -1

    # Copy the next `count` records and return how many there were; fewer means the true end.
    # A batch, not a record, so that the call costs nothing next to the reading.
    cdef int64_t read(self, Sink *sink, int64_t count) except -1 nogil

    # Instead of `read`: move to the next record, leaving its value alone. Returns 0 at the end.
    # `key` is valid until the next move.
    cdef int step(self, Sink *sink, Field *key) except -1 nogil
    # Copy, or name, the record that `step` stands on.
    cdef int take(self, Sink *sink, Field *key) except -1 nogil
    cdef bytes locator(self, Field *key)
    # Raise if the steps so far have skipped over damage.
    cdef int check(self) except -1 nogil

    # Copy the record at `locator`.
    cdef int fetch(self, Sink *sink, Field *locator) except -1 nogil


cdef int not_found(Field *locator) except -1 nogil


cdef inline int out_of_memory() except -1 with gil:
    raise MemoryError("no memory for a copy of one record")


cdef inline int put(Sink *sink, Field *key, const char *value, size_t value_size) except -1 nogil:
    if sink_take(sink, key.data, key.size, value, 0 if sink.keys_only else value_size):
        out_of_memory()
    return 0
