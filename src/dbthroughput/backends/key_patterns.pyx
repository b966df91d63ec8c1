"""Matches keys against globs without the GIL. The C library's fnmatch would stop at a NUL."""

cimport cython

import re
from fnmatch import fnmatchcase

cdef enum:
    # A step of a pattern is its kind, and then a flag for each byte that it accepts.
    END, ONE_BYTE, ANY_BYTES
cdef enum:
    STEP_SIZE = 257

_STEP = re.compile(rb"\[!?.[^\]]*\]|.", re.DOTALL)


@cython.final
cdef class KeyPatterns:
    def __init__(self, patterns):
        steps = []
        self.are_literal = True
        for pattern in patterns:
            steps += map(_compile, _STEP.findall(pattern))
            steps.append(bytes(STEP_SIZE))
            self.are_literal &= not re.search(rb"[*?[]", pattern)
            self.count += 1
        self.compiled = b"".join(steps)
        self.steps = self.compiled

    def matches(self, bytes key):
        cdef Field field = Field(len(key), key)
        return self.find(&field) >= 0

    cdef Py_ssize_t find(self, Field *key) noexcept nogil:
        cdef const unsigned char *step = self.steps
        cdef Py_ssize_t index
        for index in range(self.count):
            if accepts(step, <const unsigned char *>key.data, key.size):
                return index
            while step[0] != END:
                step += STEP_SIZE
            step += STEP_SIZE
        return -1


def _compile(bytes step):
    if step == b"*":
        return bytes([ANY_BYTES]).ljust(STEP_SIZE, b"\0")
    if len(step) == 1 and step != b"?":
        return bytes([ONE_BYTE]) + bytes(step[0]) + b"\1" + bytes(255 - step[0])
    return bytes([ONE_BYTE, *[fnmatchcase(bytes([byte]), step) for byte in range(256)]])


cdef inline bint accepts(const unsigned char *step, const unsigned char *key, size_t size) noexcept nogil:
    # On a mismatch, the last star takes one more byte.
    cdef const unsigned char *after_star = NULL
    cdef size_t at = 0, star_end = 0
    while at < size:
        if step[0] == ANY_BYTES:
            step = after_star = step + STEP_SIZE
            star_end = at
        elif step[1 + key[at]]:
            step += STEP_SIZE
            at += 1
        elif after_star != NULL:
            star_end += 1
            step, at = after_star, star_end
        else:
            return False
    while step[0] == ANY_BYTES:
        step += STEP_SIZE
    return step[0] == END
