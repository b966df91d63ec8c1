"""A native cursor that steps and counts like the real ones, but reads and copies nothing."""

from libc.stdint cimport int64_t

from dbthroughput.backends.source cimport RecordSource, Sink, out_of_memory, sink_take


cdef class IdleCursor(RecordSource):
    cdef int64_t read(self, Sink *sink, int64_t count) except -1 nogil:
        cdef int64_t done = 0
        while done < count:
            # The barrier in sink_take keeps the compiler from removing this loop.
            if sink_take(sink, "", 0, "", 0):
                out_of_memory()
            done += 1
        return done

    cdef int start_at(self, bytes locator) except -1:
        return 0
