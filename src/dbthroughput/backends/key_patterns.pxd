cimport cython

from dbthroughput.backends.source cimport Field


@cython.final
cdef class KeyPatterns:
    cdef readonly bint are_literal
    cdef bytes compiled
    cdef const unsigned char *steps
    cdef Py_ssize_t count

    # Returns the index of the first pattern that matches the whole key, or -1.
    cdef Py_ssize_t find(self, Field *key) noexcept nogil
