"""Answers the paused calls that make and remove shared memory, and hands on all others.

A DataLoader's worker makes both for each tensor. Answered in Python, they slowed a job with small
batches by a fifth, and so made it seem more starved than it is.
"""

from cpython.exc cimport PyErr_SetFromErrno
from libc.errno cimport ENOENT, errno
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdio cimport snprintf
from libc.string cimport memchr, memset, strchr, strncmp
from posix.fcntl cimport O_CLOEXEC, O_CREAT, O_EXCL, O_RDONLY, open as open_file
from posix.ioctl cimport ioctl
from posix.unistd cimport F_OK, access, close, pread

cdef extern from "Python.h":
    str PyUnicode_DecodeFSDefault(const char *name)

# From linux/seccomp.h, which an old build machine has without them.
cdef int RECEIVE = <int>0xC0502100U, SEND = <int>0xC0182101U, CONTINUE = 1

ctypedef struct Notification:
    uint64_t id
    uint32_t thread, flags
    int32_t number, architecture
    uint64_t instruction
    uint64_t arguments[6]

ctypedef struct Response:
    uint64_t id
    int64_t value
    int32_t error
    uint32_t flags

cdef enum:
    LONGEST = 128  # bytes of a path; a longer one goes the usual way


def receive(int listener, dict calls not None, set ours not None):
    """Returns the next notification, or None if it has been answered or its thread has gone.

    `calls` has, by their numbers, whether a call removes, and the places of its path and its flags.
    `ours` has the shared memory that the job has made, and is kept up to date.
    """
    cdef Notification call
    cdef int failed
    memset(&call, 0, sizeof(call))
    with nogil:
        failed = ioctl(listener, RECEIVE, &call)
    if failed and errno != ENOENT:
        PyErr_SetFromErrno(OSError)
    if failed:
        return None
    if not (call.number in calls and note(&call, calls[call.number], ours)):
        return (<char *>&call)[:sizeof(call)]
    cdef Response response = Response(call.id, 0, 0, CONTINUE)
    with nogil:
        ioctl(listener, SEND, &response)  # it fails only if the thread has been killed
    return None


cdef bint note(Notification *call, tuple places, set ours) except -1:
    """Returns whether the call makes new shared memory, or removes some that the job has made."""
    cdef char[LONGEST] path
    removes, path_at, flags_at = places
    cdef int flags = call.arguments[<int>flags_at] if flags_at >= 0 else 0
    if flags if removes else flags & (O_CREAT | O_EXCL) != O_CREAT | O_EXCL:
        return False
    if not read_path(call.thread, call.arguments[<int>path_at], path):
        return False
    if strncmp(path, "/dev/shm/", 9) or strchr(path + 9, ord("/")):
        return False
    name = PyUnicode_DecodeFSDefault(path)
    if removes and name in ours:
        ours.remove(name)
    elif not removes and access(path, F_OK):
        ours.add(name)
    else:
        return False
    return True


cdef bint read_path(int thread, uint64_t address, char *path) noexcept nogil:
    snprintf(path, LONGEST, "/proc/%d/mem", thread)
    cdef int memory = open_file(path, O_RDONLY | O_CLOEXEC)
    if memory < 0:
        return False
    cdef Py_ssize_t size = pread(memory, path, LONGEST, address)
    close(memory)
    return size > 0 and memchr(path, 0, size) != NULL
