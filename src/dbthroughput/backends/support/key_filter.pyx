"""Remembers keys in fixed memory, as a Bloom filter whose bits for a key share one word."""

cimport cython
from libc.stdint cimport uint64_t

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void *address)

cdef enum:
    WORD_BITS = 22  # 32 MiB, which errs on under 1% of keys up to 20 million
    BITS_FOR_A_KEY = 6


@cython.final
cdef class KeyFilter:
    cdef bytearray memory

    def __cinit__(self):
        self.memory = bytearray(sizeof(uint64_t) << WORD_BITS)

    def add(self, list batch):
        """Returns the records' keys that may have come before; the others are certainly new."""
        cdef uint64_t *word
        cdef uint64_t digest, mask
        cdef int index
        for key, _ in batch:  # so that the cache misses overlap
            prefetch(self.word_for(<uint64_t><Py_hash_t>hash(key)))
        doubtful = []
        for key, _ in batch:
            digest, mask = <uint64_t><Py_hash_t>hash(key), 0
            for index in range(BITS_FOR_A_KEY):
                mask |= <uint64_t>1 << (digest >> 6 * index & 63)
            word = self.word_for(digest)
            if (word[0] & mask) == mask:
                doubtful.append(key)
            word[0] |= mask
        return doubtful

    cdef inline uint64_t *word_for(self, uint64_t digest):
        return <uint64_t *><char *>self.memory + (digest >> (64 - WORD_BITS))
