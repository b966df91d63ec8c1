# An array that is still being built while its sample is parsed.
cdef class Deferred:
    cdef object array
