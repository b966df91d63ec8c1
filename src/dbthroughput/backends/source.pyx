"""A table as the timing loop sees it, on either engine. The contract is in source.pxd."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_Check, PyBytes_GET_SIZE

from dbthroughput.backends.faults import Fault


cdef class RecordSource:
    cdef int64_t read(self, Sink *sink, int64_t count) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef int rewind(self) except -1 nogil:
        with gil:
            raise NotImplementedError


cdef class PythonSource(RecordSource):
    """Drains a cursor's iterator. Making `bytes` is the copy, so the sink only counts them.

    With `fill_sink` each record is also put in the sink, for a loop that inspects it.
    """

    cdef object cursor
    cdef object records
    cdef bint fill_sink

    def __init__(self, cursor, bint fill_sink):
        self.cursor = cursor
        self.records = iter(cursor)
        self.fill_sink = fill_sink

    cdef int64_t read(self, Sink *sink, int64_t count) except -1 nogil:
        with gil:
            return self.drain(sink, count)

    cdef int rewind(self) except -1 nogil:
        with gil:
            self.cursor.seek_to_first()
            self.records = iter(self.cursor)
        return 0

    cdef int64_t drain(self, Sink *sink, int64_t count) except -1:
        cdef int64_t done = 0
        for key, value in self.records:
            if not (PyBytes_Check(key) and PyBytes_Check(value)):
                kinds = f"{type(key).__name__} and {type(value).__name__}"
                raise Fault(f"the backend's cursor must give bytes for key and value, not {kinds}")
            if not self.fill_sink:
                sink.bytes += PyBytes_GET_SIZE(key) + PyBytes_GET_SIZE(value)
            elif sink_take(
                sink,
                PyBytes_AS_STRING(key), PyBytes_GET_SIZE(key),
                PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value),
            ):
                out_of_memory()
            done += 1
            if done == count:
                break
        return done
