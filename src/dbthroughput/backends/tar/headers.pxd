# Reads the fields of tar's headers, and WebDataset's meaning of a name. It trusts no byte.

from libc.stdint cimport int64_t, uint16_t
from libc.string cimport memchr, memcmp

from dbthroughput.backends.source cimport Field

cdef enum:
    BLOCK = 512
    NAME_SIZE = 100
    SIZE_AT = 124
    SIZE_SIZE = 12
    CHECKSUM_AT = 148
    CHECKSUM_SIZE = 8
    TYPE_AT = 156
    LINK_AT = 157
    MAGIC_AT = 257
    PREFIX_AT = 345
    PREFIX_SIZE = 155


cdef inline int64_t number_in(const char *text, size_t size, int base) noexcept nogil:
    """Returns -1 if it is none. Spaces and zeros may pad it."""
    cdef int64_t number = 0
    cdef size_t index = 0
    while index < size and text[index] == ord(" "):
        index += 1
    while index < size and ord("0") <= text[index] < ord("0") + base and number < 1LL << 56:
        number = number * base + text[index] - ord("0")
        index += 1
    return number if index == size or text[index] == 0 or text[index] == ord(" ") else -1


cdef inline int64_t size_in(const char *header) noexcept nogil:
    cdef int64_t size = 0
    cdef int index
    if <unsigned char>header[SIZE_AT] != 0x80:
        return number_in(header + SIZE_AT, SIZE_SIZE, 8)
    for index in range(1, SIZE_SIZE):  # GNU's binary form
        if size >= 1LL << 52:
            return -1
        size = size << 8 | <unsigned char>header[SIZE_AT + index]
    return size


cdef inline int sum_of(const char *block) noexcept nogil:
    # Two sums of 16 bits cannot overflow, and vectorise better than one of 32.
    cdef uint16_t first = 0, second = 0
    cdef int index
    for index in range(BLOCK // 2):
        first += <unsigned char>block[index]
        second += <unsigned char>block[BLOCK // 2 + index]
    return <int>first + second


cdef inline bint is_header(const char *block) noexcept nogil:
    cdef int total = sum_of(block), index
    cdef int64_t stored = number_in(block + CHECKSUM_AT, CHECKSUM_SIZE, 8)
    if stored <= 0:
        return False
    for index in range(CHECKSUM_AT, CHECKSUM_AT + CHECKSUM_SIZE):
        total += ord(" ") - <unsigned char>block[index]
    if total == stored:
        return True
    for index in range(BLOCK):  # some old writers summed signed bytes
        total -= 256 * (<signed char>block[index] < 0)
    return total == stored


cdef inline Field up_to_zero(const char *text, size_t size) noexcept nogil:
    cdef const char *zero = <const char *>memchr(text, 0, size)
    return Field(size if zero == NULL else <size_t>(zero - text), text)


cdef inline bint starts_with(Field text, const char *start, size_t size) noexcept nogil:
    return text.size >= size and memcmp(text.data, start, size) == 0


cdef inline size_t key_size_of(Field name) noexcept nogil:
    """Returns where the name's field starts, or 0 if it belongs to no sample."""
    cdef size_t index, base = 0, dot = 0, top = name.size
    cdef bint has_dot = False, folder_is_plain = False
    for index in range(name.size):
        if name.data[index] == ord("/"):
            top, base = min(top, index), index + 1
            has_dot, folder_is_plain = False, not has_dot
        elif name.data[index] == ord(".") and not has_dot:
            has_dot, dot = True, index
    if top >= 4 and starts_with(name, "__", 2) and memcmp(name.data + top - 2, b"__", 2) == 0:
        return 0
    # Like the library, we give a hidden file its folder as a key, unless that has a dot too.
    return dot if has_dot and (dot > base or folder_is_plain) else 0
