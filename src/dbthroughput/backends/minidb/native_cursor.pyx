"""The native minidb cursor. A record's locator is where it starts and ends."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy

from dbthroughput.backends.direct cimport Placer
from dbthroughput.backends.source cimport Field, RecordSource, Sink, not_found, put

from dbthroughput.backends.minidb.format import fault_at

cdef enum:
    HEADER_SIZE = 8


cdef inline int32_t little_endian(const char *text) noexcept nogil:
    cdef const unsigned char *at = <const unsigned char *>text
    return <int32_t>(at[0] | <uint32_t>at[1] << 8 | <uint32_t>at[2] << 16 | <uint32_t>at[3] << 24)


cdef inline int64_t offset_in(const char *locator) noexcept nogil:
    cdef int64_t offset
    memcpy(&offset, locator, sizeof(offset))
    return offset


@cython.final
cdef class MiniDbCursor(RecordSource):
    cdef object content
    cdef Py_buffer view
    cdef int64_t offset  # of the next record
    cdef size_t value_size  # of the last step

    def __init__(self, content):
        PyObject_GetBuffer(content, &self.view, PyBUF_SIMPLE)
        self.content = content

    def close(self):
        PyBuffer_Release(&self.view)
        self.view.len = 0

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef int start_at(self, bytes locator) except -1:
        self.offset = 0 if locator is None else offset_in(locator)
        return 0

    cdef int64_t read(self, Sink *sink, int64_t count) except -1 nogil:
        cdef int64_t offset = self.offset, done = 0
        cdef Field key
        cdef size_t value_size
        while done < count and offset < self.view.len:
            offset = self.parse(offset, &key, &value_size)
            put(sink, &key, key.data + key.size, value_size)
            done += 1
        self.offset = offset
        return done

    cdef int step(self, Sink *sink, Field *key) except -1 nogil:
        if self.offset >= self.view.len:
            return 0
        self.offset = self.parse(self.offset, key, &self.value_size)
        return 1

    cdef int take(self, Sink *sink, Field *key) except -1 nogil:
        return put(sink, key, key.data + key.size, self.value_size)

    cdef bytes locator(self, Field *key):
        cdef int64_t[2] ends = [key.data - <const char *>self.view.buf - HEADER_SIZE, self.offset]
        return (<const char *>&ends[0])[:sizeof(ends)]

    cdef int fetch(self, Sink *sink, Field *locator) except -1 nogil:
        cdef Field key
        cdef size_t value_size
        self.parse(offset_in(locator.data), &key, &value_size)
        return put(sink, &key, key.data + key.size, value_size)

    cdef inline int64_t parse(self, int64_t offset, Field *key, size_t *value_size) except -1 nogil:
        """Returns where the record at `offset` ends."""
        cdef const char *header = <const char *>self.view.buf + offset
        if offset + HEADER_SIZE > self.view.len:
            self.fail(offset)
        cdef int64_t key_length = little_endian(header), value_length = little_endian(header + 4)
        cdef int64_t end = offset + HEADER_SIZE + key_length + value_length
        if key_length <= 0 or value_length <= 0 or end > self.view.len:
            self.fail(offset)
        key.data = header + HEADER_SIZE
        key.size = key_length
        value_size[0] = value_length
        return end

    cdef int fail(self, int64_t offset) except -1 with gil:
        raise fault_at(self.content, offset)


@cython.final
cdef class MiniDbPlacer(Placer):
    cdef int parse(self, Field *locator, Field content, Field *key, Field *value) except -1 nogil:
        cdef int64_t key_length = little_endian(content.data), value_length = little_endian(content.data + 4)
        if min(key_length, value_length) <= 0 or HEADER_SIZE + key_length + value_length != <int64_t>content.size:
            not_found(locator)
        key[0] = Field(key_length, content.data + HEADER_SIZE)
        value[0] = Field(value_length, key.data + key_length)
        return 0
