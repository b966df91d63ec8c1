"""Asks for whole files. Opening one still waits if its inode is not cached."""

cimport cython
from libc.stdio cimport snprintf
from posix.fcntl cimport O_CLOEXEC, O_NONBLOCK, O_RDONLY, open as open_file
from posix.stat cimport fstat, struct_stat
from posix.types cimport off_t
from posix.unistd cimport close

from dbthroughput.backends.prefetcher cimport LARGEST_REQUEST, RECORD, Prefetcher
from dbthroughput.backends.source cimport Field

cdef extern from "<fcntl.h>" nogil:
    enum: POSIX_FADV_WILLNEED
    int posix_fadvise(int descriptor, off_t offset, off_t size, int advice)

cdef enum:
    LONGEST_PATH = 4096


@cython.final
cdef class FilesPrefetcher(Prefetcher):
    cdef bytes folder
    cdef const char *folder_name

    def __init__(self, bytes folder not None):
        self.folder = folder
        self.folder_name = self.folder

    cdef void request(self, Field *locator, int stage) noexcept nogil:
        cdef char[LONGEST_PATH] path
        cdef struct_stat status
        cdef off_t offset = 0
        if stage != RECORD:
            return
        if snprintf(path, LONGEST_PATH, "%s/%.*s", self.folder_name, <int>locator.size, locator.data) >= LONGEST_PATH:
            return
        cdef int descriptor = open_file(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
        if descriptor < 0:
            return
        if not fstat(descriptor, &status):
            while offset < status.st_size:
                posix_fadvise(descriptor, offset, LARGEST_REQUEST, POSIX_FADV_WILLNEED)
                offset += LARGEST_REQUEST
        close(descriptor)
