"""The native LevelDB cursor."""

from libc.stdint cimport int64_t

from dbthroughput.backends.source cimport RecordSource, Sink, out_of_memory, sink_take

ctypedef void (*Move)(void *iterator) noexcept nogil
ctypedef unsigned char (*Valid)(void *iterator) noexcept nogil
ctypedef const char *(*Field)(void *iterator, size_t *size) noexcept nogil
ctypedef void (*GetError)(void *iterator, char **message) noexcept nogil


cdef void *address(addresses, name) except NULL:
    return <void *><size_t>addresses[name]


cdef class LevelDbCursor(RecordSource):
    cdef void *iterator
    cdef Move seek_to_first, next
    cdef Valid valid
    cdef Field key, value
    cdef GetError get_error
    cdef bint started
    cdef object raise_for

    def __init__(self, addresses, size_t iterator, raise_for):
        self.iterator = <void *>iterator
        self.seek_to_first = <Move>address(addresses, "seek_to_first")
        self.next = <Move>address(addresses, "next")
        self.valid = <Valid>address(addresses, "valid")
        self.key = <Field>address(addresses, "key")
        self.value = <Field>address(addresses, "value")
        self.get_error = <GetError>address(addresses, "get_error")
        self.raise_for = raise_for

    def close(self):
        self.iterator = NULL

    cdef int64_t read(self, Sink *sink, int64_t count) except -1 nogil:
        cdef void *iterator = self.iterator
        cdef Move move = self.next if self.started else self.seek_to_first
        cdef const char *key
        cdef const char *value
        cdef size_t key_size, value_size
        cdef char *error = NULL
        cdef int64_t done = 0
        if iterator == NULL:
            self.fail(NULL)
        self.started = True
        while done < count:
            move(iterator)
            move = self.next
            if not self.valid(iterator):
                break
            key = self.key(iterator, &key_size)
            value = self.value(iterator, &value_size)
            if sink_take(sink, key, key_size, value, value_size):
                out_of_memory()
            done += 1
        # Past a damaged table the iterator stays valid and skips records, so ask every time.
        self.get_error(iterator, &error)
        if error != NULL:
            self.fail(error)
        return done

    cdef int rewind(self) except -1 nogil:
        self.started = False
        return 0

    cdef int fail(self, char *error) except -1 with gil:
        if error == NULL:
            raise ValueError("the cursor is closed")
        self.raise_for(<size_t>error)
