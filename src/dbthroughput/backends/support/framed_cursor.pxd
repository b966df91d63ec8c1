from libc.stdint cimport int64_t

from dbthroughput.backends.source cimport Field, RecordSource


cdef enum:
    # A stream holds each record in memory, and a tar sample's value has 32-bit sizes.
    LARGEST_RECORD = 0x7FFFFFFF


# A record's locator. Offsets count decompressed bytes.
ctypedef struct Place:
    int64_t start, end, number


# Reads a file of records that follow one another, through a window. The window is the whole of a
# mapped file, or the last piece of a stream. Only a record that lies across pieces is copied, into a
# buffer. A format adds only `parse`.
cdef class FramedCursor(RecordSource):
    cdef object __weakref__
    cdef Py_buffer view  # of the file or the piece
    cdef object open_stream
    cdef readonly object stream
    cdef bytearray buffer
    cdef bytes record  # the last that was fetched by itself
    cdef const char *window
    cdef int64_t window_start, window_end, piece_start, piece_end
    cdef bint is_stream, is_closed, has_one_record

    cdef Place place  # of the current record
    cdef Field key
    cdef size_t value_size
    cdef int64_t value_start

    # Find the record at `place.start`, and set the rest of `place`, the key and the value. Return 0
    # at the true end. If `is_placed`, `place.end` is known already, and nothing beyond it is read.
    cdef int parse(self, bint is_placed) except -1 nogil
    cdef int copy_value(self, char *to) except -1 nogil

    # Return whether the data goes on as far as `end`. It may move the window.
    cdef inline int reach(self, int64_t end) except -1 nogil:
        return end <= self.window_end or (self.is_stream and self.refill(end))

    cdef inline const char *at(self, int64_t offset) noexcept nogil:
        return self.window + (offset - self.window_start)

    cdef int refill(self, int64_t end) except -1 nogil
    cdef int next_piece(self) except -1
    cdef int join(self, int64_t end) except -1
    cdef int advance(self) except -1 nogil
    cdef int go_to(self, const char *locator) except -1 nogil
    # Is like `go_to`, with the record's bytes in hand.
    cdef int go_within(self, const char *locator, const char *record) except -1 nogil
