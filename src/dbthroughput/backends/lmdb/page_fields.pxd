# The parts of an LMDB page, for the compiled code that reads pages itself.

from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from dbthroughput.backends.source cimport Field

cdef enum:
    BRANCH = 0x01, LEAF = 0x02, BIG_VALUE = 0x01
    # Integers on a little-endian machine compare like reversed bytes.
    KEYS_FROM_THE_END = 0x02 | 0x08, DUPSORT = 0x04
    NODE_HEADER = 8, DEEPEST = 32


cdef inline uint16_t short_at(const char *place) noexcept nogil:
    cdef uint16_t number
    memcpy(&number, place, sizeof(number))
    return number


cdef inline uint32_t int_at(const char *place) noexcept nogil:
    cdef uint32_t number
    memcpy(&number, place, sizeof(number))
    return number


cdef inline uint64_t word_at(const char *place) noexcept nogil:
    cdef uint64_t number
    memcpy(&number, place, sizeof(number))
    return number


cdef inline int compare(Field one, Field other, bint from_the_end) noexcept nogil:
    cdef size_t common = min(one.size, other.size), index
    cdef int order = 0
    if not from_the_end:
        order = memcmp(one.data, other.data, common)
    else:
        for index in range(1, common + 1):
            order = <unsigned char>one.data[one.size - index] - <unsigned char>other.data[other.size - index]
            if order:
                break
    return order if order else (one.size > other.size) - (one.size < other.size)
