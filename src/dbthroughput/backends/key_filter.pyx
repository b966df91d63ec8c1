"""Remembers keys in fixed memory, as a Bloom filter whose bits for a key share one word."""

cimport cython
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free

cdef enum:
    WORD_BITS = 22  # 32 MiB, which errs on under 1% of keys up to 20 million
    BITS_FOR_A_KEY = 6


@cython.final
cdef class KeyFilter:
    cdef uint64_t *words

    def __cinit__(self):
        self.words = <uint64_t *>calloc(1 << WORD_BITS, sizeof(uint64_t))
        if not self.words:
            raise MemoryError

    def __dealloc__(self):
        free(self.words)

    def add(self, bytes key):
        """False if the key is certainly new."""
        cdef uint64_t digest = <uint64_t><Py_hash_t>hash(key), mask = 0
        cdef uint64_t *word = self.words + (digest >> (64 - WORD_BITS))
        cdef int index
        for index in range(BITS_FOR_A_KEY):
            mask |= <uint64_t>1 << (digest >> 6 * index & 63)
        known = (word[0] & mask) == mask
        word[0] |= mask
        return known
