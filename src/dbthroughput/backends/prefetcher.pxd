from dbthroughput.backends.source cimport Field


# What to ask for. Each stage may read what the one before it asked for, so a caller leaves time
# between them.
cdef enum:
    INDEX = 0  # the page that says where the record is
    RECORD = 1  # the record, as far as its size is known
    REST = 2  # whatever its own header says is left
    STAGES = 3


# Asks the kernel for the pages of one table's records, and does not wait for them. It works beside
# either engine. A request is only a hint: it never fails, and it leaves faults for the read to find.
cdef class Prefetcher:
    cdef void request(self, Field *locator, int stage) noexcept nogil


# A read-only view of a whole file, in which a page fault fetches only its own page.
cdef class MappedFile:
    cdef const char *data
    cdef size_t size

    # What lies outside the file is ignored.
    cdef void request(self, size_t offset, size_t size) noexcept nogil


cdef enum:
    # The kernel cuts a larger request down to the device's readahead, which may be this small.
    LARGEST_REQUEST = 128 << 10
