"""Asks for whole files, or places them. Opening one still waits if its inode is not cached."""

cimport cython
from libc.errno cimport errno
from libc.stdio cimport snprintf
from libc.string cimport memcmp
from posix.fcntl cimport O_CLOEXEC, O_NONBLOCK, O_RDONLY, open as open_file
from posix.stat cimport fstat, struct_stat
from posix.types cimport off_t
from posix.unistd cimport close

from dbthroughput.backends.direct cimport Place, Placer
from dbthroughput.backends.prefetcher cimport LARGEST_REQUEST, RECORD, Prefetcher
from dbthroughput.backends.source cimport Field

import os

from dbthroughput.backends.faults import LFS_POINTER, LFS_POINTER_BYTES, lfs_fault

cdef extern from "<fcntl.h>" nogil:
    enum: O_DIRECT, POSIX_FADV_WILLNEED
    int posix_fadvise(int descriptor, off_t offset, off_t size, int advice)

cdef enum:
    LONGEST_PATH = 4096


cdef int open_in(const char *folder, Field *name, int flags) noexcept nogil:
    cdef char[LONGEST_PATH] path
    if snprintf(path, LONGEST_PATH, "%s/%.*s", folder, <int>name.size, name.data) >= LONGEST_PATH:
        return -1
    return open_file(path, O_RDONLY | O_CLOEXEC | flags)


@cython.final
cdef class FilesPrefetcher(Prefetcher):
    cdef bytes folder
    cdef const char *folder_name

    def __init__(self, bytes folder not None):
        self.folder = folder
        self.folder_name = self.folder

    cdef void request(self, Field *locator, int stage) noexcept nogil:
        cdef struct_stat status
        cdef off_t offset = 0
        if stage != RECORD:
            return
        cdef int descriptor = open_in(self.folder_name, locator, O_NONBLOCK)
        if descriptor < 0:
            return
        if not fstat(descriptor, &status):
            while offset < status.st_size:
                posix_fadvise(descriptor, offset, LARGEST_REQUEST, POSIX_FADV_WILLNEED)
                offset += LARGEST_REQUEST
        close(descriptor)


@cython.final
cdef class FilesPlacer(Placer):
    cdef bytes folder
    cdef const char *folder_name

    def __init__(self, bytes folder not None):
        super().__init__(0)  # each file has a descriptor of its own
        self.folder = folder
        self.folder_name = self.folder

    cdef int locate(self, Field *locator, Place *place) except -1 nogil:
        cdef struct_stat status
        cdef int descriptor = open_in(self.folder_name, locator, O_DIRECT), number = errno
        if descriptor < 0 or fstat(descriptor, &status):
            with gil:
                raise OSError(number, os.strerror(number), locator.data[:locator.size])
        place.extent.descriptor, place.extent.closes, place.extent.size = descriptor, True, status.st_size
        return 1

    cdef int parse(self, Field *locator, Field content, Field *key, Field *value) except -1 nogil:
        if content.size > 8 and memcmp(content.data, b"version ", 8) == 0:
            with gil:
                if content.size in LFS_POINTER_BYTES and content.data[:content.size].startswith(LFS_POINTER):
                    raise lfs_fault(os.fsdecode(locator.data[:locator.size]))
        return Placer.parse(self, locator, content, key, value)
