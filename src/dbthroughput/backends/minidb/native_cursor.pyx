"""The native minidb cursor, over a mapping of the file."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t, uint32_t

from dbthroughput.backends.source cimport RecordSource, Sink, out_of_memory, sink_take

from dbthroughput.backends.minidb.format import fault_at

cdef enum:
    HEADER_SIZE = 8


cdef inline int32_t little_endian(const unsigned char *at) noexcept nogil:
    return <int32_t>(at[0] | <uint32_t>at[1] << 8 | <uint32_t>at[2] << 16 | <uint32_t>at[3] << 24)


cdef class MiniDbCursor(RecordSource):
    cdef object content
    cdef Py_buffer view
    cdef int64_t offset

    def __init__(self, content):
        PyObject_GetBuffer(content, &self.view, PyBUF_SIMPLE)
        self.content = content

    def close(self):
        PyBuffer_Release(&self.view)
        self.view.len = 0

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef int64_t read(self, Sink *sink, int64_t count) except -1 nogil:
        cdef const unsigned char *start = <const unsigned char *>self.view.buf
        cdef const char *key
        cdef int64_t size = self.view.len, offset = self.offset, done = 0
        cdef int64_t key_size, value_size, end
        while done < count and offset < size:
            if offset + HEADER_SIZE > size:
                self.fail(offset)
            key_size = little_endian(start + offset)
            value_size = little_endian(start + offset + 4)
            end = offset + HEADER_SIZE + key_size + value_size
            if key_size <= 0 or value_size <= 0 or end > size:
                self.fail(offset)
            key = <const char *>start + offset + HEADER_SIZE
            if sink_take(sink, key, key_size, key + key_size, value_size):
                out_of_memory()
            offset = end
            done += 1
        self.offset = offset
        return done

    cdef int rewind(self) except -1 nogil:
        self.offset = 0
        return 0

    cdef int fail(self, int64_t offset) except -1 with gil:
        raise fault_at(self.content, offset)
