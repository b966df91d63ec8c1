from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from dbthroughput.backends.source cimport RecordSource, Sink


# A share says which records one reader reads in a pass, and in what order.
cdef class ReaderShare:
    cdef tuple sources
    cdef PyObject **tables  # the same, for use without the GIL
    cdef Py_ssize_t table_count
    cdef bint needs_gil

    cdef int begin_pass(self, int64_t number) except -1 nogil
    # Copy the next `count` records and return how many there were; fewer ends the pass.
    cdef int64_t read(self, Sink *sink, int64_t count) except -1 nogil
    # What subclasses implement; `read` adds the GIL where the sources need it.
    cdef int64_t read_batch(self, Sink *sink, int64_t count) except -1 nogil


# A share calls this after it has copied `count` records of `source`.
cdef inline void note_part(Sink *sink, RecordSource source, int64_t count) noexcept nogil:
    while sink.parts != NULL and count:
        sink.parts[0] = source.part
        sink.parts += 1
        count -= 1
