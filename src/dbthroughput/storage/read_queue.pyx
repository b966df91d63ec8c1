# cython: cdivision=True
"""Direct reads through Linux's own asynchronous I/O. Many containers forbid io_uring."""

cimport cython
from libc.errno cimport EAGAIN, EINTR, EIO, errno
from libc.stdlib cimport calloc, free
from libc.string cimport memset
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, madvise, mmap, munmap
from posix.unistd cimport close, getpid

import os

cdef extern from "<sys/syscall.h>" nogil:
    enum: SYS_io_setup, SYS_io_destroy, SYS_io_submit, SYS_io_getevents
cdef extern from "<unistd.h>" nogil:
    long syscall(long number, ...)
cdef extern from "<sys/mman.h>" nogil:
    enum: MADV_HUGEPAGE, MADV_DONTFORK

cdef enum:
    BLOCK = 4096  # it suits any device's sectors
    HUGE_PAGE = 2 << 20  # pinning one costs the kernel as little as a small one
    USUAL_LARGEST_RING = 256 << 20
    LARGEST_READ = 0x7FFFF000
    SUBMITTED_AT_ONCE = 8  # each call costs a virtual machine far more than a read in it does


cdef inline int64_t rounded_up(int64_t size, int64_t unit) noexcept nogil:
    return (size + unit - 1) // unit * unit


cdef inline int64_t span_of(Extent *extent) noexcept nogil:
    return rounded_up(extent.offset % BLOCK + extent.size, BLOCK)


cdef int fail(int number, const char *what) except -1 with gil:
    raise OSError(number, f"{what.decode()} ({os.strerror(number)})")


@cython.final
cdef class ReadQueue:
    def __init__(self, int64_t capacity):
        self.capacity, self.pid = capacity, getpid()
        self.entries = <Entry *>calloc(capacity, sizeof(Entry))
        self.batch = <iocb **>calloc(capacity, sizeof(iocb *))
        self.events = <io_event *>calloc(capacity, sizeof(io_event))
        if not (self.entries and self.batch and self.events):
            raise MemoryError
        if not syscall(SYS_io_setup, <long>capacity, &self.context):
            return
        if errno == EAGAIN:
            fail(errno, "too many direct reads are in flight on this machine; lower --prefetch, or raise fs.aio-max-nr")
        fail(errno, "this kernel or container forbids the asynchronous I/O that direct reads need")

    def __dealloc__(self):
        if self.context and self.pid == getpid():  # neither the context nor the ring survives a fork
            self.clear()
            syscall(SYS_io_destroy, self.context)
            if self.mapping:
                munmap(self.mapping, self.ring_size + HUGE_PAGE)
        free(self.entries)
        free(self.batch)
        free(self.events)

    cdef void add(self, Extent extent) noexcept nogil:
        cdef Entry *entry = &self.entries[self.end % self.capacity]
        entry.extent, entry.is_done = extent, extent.descriptor < 0 or not extent.size
        self.bytes_added += 0 if entry.is_done else span_of(&extent)
        self.end += 1

    cdef const char *take(self) except NULL nogil:
        cdef Entry *entry = &self.entries[self.first % self.capacity]
        cdef Extent *extent = &entry.extent
        cdef int64_t waiting = self.end - self.submitted
        if self.submitted == self.first or waiting >= min(<int64_t>SUBMITTED_AT_ONCE, self.capacity // 4):
            self.submit()
        while not entry.is_done:
            self.reap()
        self.remove_first()
        if extent.descriptor < 0 or not extent.size:
            return ""
        if entry.result < 0:
            fail(-entry.result, "a direct read failed")
        if entry.result < extent.offset % BLOCK + extent.size:
            fail(EIO, "a direct read came up short: the file is truncated, or has shrunk")
        return <const char *>entry.request.aio_buf + extent.offset % BLOCK

    cdef void clear(self) noexcept nogil:
        cdef long count
        while self.in_flight:
            count = syscall(SYS_io_getevents, self.context, 1L, <long>self.capacity, self.events, NULL)
            self.in_flight -= count if count >= 0 else 0 if errno == EINTR else self.in_flight
        while self.first < self.end:
            self.remove_first()
        self.submitted, self.ring_start = self.end, self.ring_end

    cdef void remove_first(self) noexcept nogil:
        cdef Entry *entry = &self.entries[self.first % self.capacity]
        if entry.extent.closes:
            close(entry.extent.descriptor)
        self.ring_start = max(self.ring_start, entry.ring_end)
        self.first += 1

    cdef int submit(self) except -1 nogil:
        """Starts as many as the ring has room for."""
        cdef long count = 0, done = 0, more
        cdef Entry *entry
        cdef char *buffer
        while self.submitted < self.end:
            entry = &self.entries[self.submitted % self.capacity]
            if not entry.is_done:
                buffer = self.room_for(span_of(&entry.extent))
                if buffer == NULL:
                    break
                memset(&entry.request, 0, sizeof(iocb))
                entry.request.aio_data, entry.request.aio_buf = <uint64_t>entry, <uint64_t>buffer
                entry.request.aio_lio_opcode, entry.request.aio_fildes = IOCB_CMD_PREAD, entry.extent.descriptor
                entry.request.aio_offset = entry.extent.offset - entry.extent.offset % BLOCK
                entry.request.aio_nbytes = span_of(&entry.extent)
                self.batch[count] = &entry.request
                count += 1
            entry.ring_end = self.ring_end
            self.submitted += 1
        while done < count:
            more = syscall(SYS_io_submit, self.context, count - done, self.batch + done)
            if more > 0:
                done, self.in_flight = done + more, self.in_flight + more
            elif errno == EAGAIN and self.in_flight:
                self.reap()
            else:  # it is raised when that one's turn comes
                entry = <Entry *>self.batch[done].aio_data
                entry.result, entry.is_done, done = -errno, True, done + 1
        return 0

    cdef int reap(self) except -1 nogil:
        cdef long count = syscall(SYS_io_getevents, self.context, 1L, <long>self.capacity, self.events, NULL)
        cdef long index
        if count < 0:
            return 0 if errno == EINTR else fail(errno, "waiting for direct reads failed")
        for index in range(count):
            (<Entry *>self.events[index].data).result = self.events[index].res
            (<Entry *>self.events[index].data).is_done = True
        self.in_flight -= count
        return 0

    cdef char *room_for(self, int64_t size) except? NULL nogil:
        """Returns NULL if earlier reads must be taken first."""
        cdef int64_t usual = min(self.capacity * (self.bytes_added // self.end), <int64_t>USUAL_LARGEST_RING)
        cdef int64_t start = self.ring_end
        cdef bint is_empty = self.ring_start == self.ring_end
        if size > LARGEST_READ:
            fail(EIO, "a direct read has at most 2 GiB, which is the limit")
        if max(size, usual) > self.ring_size:
            if not is_empty:
                return NULL
            if self.mapping:
                munmap(self.mapping, self.ring_size + HUGE_PAGE)
            self.ring_size = rounded_up(max(size, usual + usual // 2), HUGE_PAGE)
            self.mapping = <char *>mmap(NULL, self.ring_size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
            if self.mapping == <char *>MAP_FAILED:
                self.mapping, self.ring_size = NULL, 0
                fail(errno, "there is no memory for direct reads")
            self.ring = <char *>rounded_up(<int64_t>self.mapping, HUGE_PAGE)
            madvise(self.ring, self.ring_size, MADV_HUGEPAGE)
            # Copying on write would part the pages from the reads that are filling them.
            madvise(self.mapping, self.ring_size + HUGE_PAGE, MADV_DONTFORK)
        if start % self.ring_size + size > self.ring_size:
            start = rounded_up(start, self.ring_size)
        if is_empty:
            self.ring_start = start
        elif start + size - self.ring_start > self.ring_size:
            return NULL
        self.ring_end = start + size
        return self.ring + start % self.ring_size
