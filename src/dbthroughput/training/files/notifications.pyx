"""Receives the calls that a seccomp filter has paused, and answers them.

A DataLoader makes and removes a name in shared memory for each tensor and each lock. Those calls
never leave this loop: answered in Python, they slow a job with small batches by a fifth.
"""

from cpython.exc cimport PyErr_SetFromErrno
from libc.errno cimport EINTR, ENOENT, errno
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memchr, memset, strchr, strncmp
from posix.fcntl cimport O_CREAT, O_EXCL
from posix.ioctl cimport ioctl
from posix.uio cimport iovec
from posix.unistd cimport F_OK, access

cdef extern from "Python.h":
    str PyUnicode_DecodeFSDefault(const char *name)

cdef extern from "sys/uio.h":
    Py_ssize_t process_vm_readv(int, iovec *, int, iovec *, int, int)

cdef extern from "poll.h" nogil:
    enum: POLLIN
    struct pollfd:
        int fd
        short events, revents
    int poll(pollfd *descriptors, int count, int milliseconds)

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
    LONGEST = 128  # bytes of a path; a longer one is left to the caller


def receive(int listener, int connection, dict calls not None, set ours not None):
    """Returns the id, thread, number and arguments of the next call that may touch a user's file.

    Returns None once the job has ended, or `connection` has hung up. `ours` has the shared memory
    that the job has made, and is kept up to date. `calls` has the `_Places` of such calls.
    """
    cdef Notification call
    cdef pollfd[2] awaited = [pollfd(listener, POLLIN, 0), pollfd(connection, 0, 0)]
    cdef int failed
    while True:
        memset(&call, 0, sizeof(call))
        with nogil:
            # The ioctl could wait by itself, but it would not notice that `connection` hangs up.
            if not (failed := poll(awaited, 2, -1) < 0):
                if awaited[1].revents or not awaited[0].revents & POLLIN:
                    break
                failed = ioctl(listener, RECEIVE, &call)
        if failed and errno not in (EINTR, ENOENT):  # the latter if the thread has been killed
            PyErr_SetFromErrno(OSError)
        if failed:
            continue
        if not (call.number in calls and is_own_memory(&call, calls[call.number], ours)):
            return call.id, call.thread, call.number, call.arguments
        answer(listener, call.id, None)
    return None


cpdef answer(int listener, uint64_t identity, error):
    """Lets a paused call go on, or else has it return with this errno; 0 is success."""
    cdef Response response = Response(identity, 0, -(error or 0), CONTINUE if error is None else 0)
    with nogil:
        ioctl(listener, SEND, &response)  # it fails only if the thread has been killed


cdef bint is_own_memory(Notification *call, places, set ours) except -1:
    """Returns whether the call only makes a new name in shared memory, or uses one of `ours`."""
    cdef char[LONGEST] path
    old, new, flags = places
    if flags is not None and ~call.arguments[<int>flags] & (O_CREAT | O_EXCL):
        return False
    if old is not None and (name := name_in_memory(call, old, path)) not in ours:
        return False
    if new is None:
        ours.discard(name)
    elif (name := name_in_memory(call, new, path)) and access(path, F_OK):
        ours.add(name)
    else:
        return False
    return True


cdef str name_in_memory(Notification *call, int argument, char *path):
    """Reads a path, and returns it if it lies right in the folder of shared memory."""
    cdef iovec here = iovec(path, LONGEST), there = iovec(<void *>call.arguments[argument], LONGEST)
    cdef Py_ssize_t size = process_vm_readv(call.thread, &here, 1, &there, 1, 0)
    if size <= 0 or not memchr(path, 0, size):
        return None
    if strncmp(path, "/dev/shm/", 9) or strchr(path + 9, ord("/")):
        return None
    return PyUnicode_DecodeFSDefault(path)
