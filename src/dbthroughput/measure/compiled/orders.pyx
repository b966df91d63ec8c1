# cython: cdivision=True
"""The orders other than sequential. Their base class is explained in orders.pxd."""

cimport cython
from libc.math cimport exp, log

cdef extern from *:
    """
    static inline uint64_t scale(uint64_t fraction, uint64_t size) {
        return (unsigned __int128)fraction * size >> 64;
    }
    """
    uint64_t scale(uint64_t fraction, uint64_t size) nogil

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL
cdef double ZIPF_EXPONENT = 0.99


cdef inline uint64_t mix(uint64_t value) noexcept nogil:
    # SplitMix64's output function.
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9ULL
    value = (value ^ value >> 27) * 0x94D049BB133111EBULL
    return value ^ value >> 31


cdef class Order:
    def __init__(self, uint64_t size, uint64_t seed):
        self.size = size
        self.seed = mix(seed + GOLDEN)
        self.begin_pass(0)

    cdef void begin_pass(self, int64_t number) noexcept nogil:
        self.key = mix(self.seed + (number + 1) * GOLDEN)

    cdef int64_t record_at(self, int64_t position) noexcept nogil:
        return position

    def records(self, int64_t pass_number):
        """Returns a whole pass."""
        self.begin_pass(pass_number)
        return [self.record_at(position) for position in range(self.size)]


@cython.final
cdef class Shuffle(Order):
    """A Feistel network permutes the next power of two; repeating it leads back below `size`."""

    cdef int low_bits, rounds
    cdef uint64_t low_mask, high_mask

    def __init__(self, size, seed):
        super().__init__(size, seed)
        bits = max(2, (size - 1).bit_length())
        self.low_bits = bits // 2
        self.low_mask = 2**(bits // 2) - 1
        self.high_mask = 2**(bits - bits // 2) - 1
        self.rounds = 2 if bits > 10 else 4  # narrow halves mix more slowly

    cdef int64_t record_at(self, int64_t position) noexcept nogil:
        cdef uint64_t high = position >> self.low_bits, low = position & self.low_mask, key
        cdef int turn
        while True:
            key = self.key
            for turn in range(self.rounds):
                # Adding, unlike xor, reaches odd permutations too.
                high = (high + mix(key + low)) & self.high_mask
                low = (low + mix(~key + high)) & self.low_mask
                key += GOLDEN
            if (high << self.low_bits | low) < self.size:
                return high << self.low_bits | low


@cython.final
cdef class Blocks(Order):
    """Shuffles runs of neighbours. The short run at the end goes between two of the others."""

    cdef Shuffle whole_blocks
    cdef uint64_t block_size, short_size, short_start

    def __init__(self, size, seed, block_size):
        self.block_size, self.short_size = block_size, size % block_size
        self.whole_blocks = Shuffle(size // block_size, seed)
        super().__init__(size, seed)

    cdef void begin_pass(self, int64_t number) noexcept nogil:
        self.whole_blocks.begin_pass(number)
        self.short_start = self.block_size * scale(mix(self.whole_blocks.key), self.whole_blocks.size + 1)

    cdef int64_t record_at(self, int64_t position) noexcept nogil:
        cdef uint64_t place = position
        if place >= self.short_start + self.short_size:
            place -= self.short_size
        elif place >= self.short_start:
            return self.size - self.short_size + place - self.short_start
        return self.whole_blocks.record_at(place // self.block_size) * self.block_size + place % self.block_size


@cython.final
cdef class Uniform(Order):
    cdef int64_t record_at(self, int64_t position) noexcept nogil:
        return scale(mix(self.key + position * GOLDEN), self.size)


cdef inline double area(double rank) noexcept nogil:
    """Returns an antiderivative of rank ** -exponent."""
    return exp(log(rank) * (1 - ZIPF_EXPONENT)) / (1 - ZIPF_EXPONENT)


@cython.final
cdef class Zipf(Order):
    """Draws exactly, by rejection-inversion. The popular records are scattered, and never change."""

    cdef Shuffle by_rank
    cdef double lowest_area, highest_area

    def __init__(self, size, seed):
        super().__init__(size, seed)
        self.by_rank = Shuffle(size, self.seed)
        self.lowest_area = area(1.5) - 1
        self.highest_area = area(size + 0.5)

    cdef int64_t record_at(self, int64_t position) noexcept nogil:
        cdef uint64_t draw = self.key + position * GOLDEN, rank
        cdef double target, point
        while True:
            draw = mix(draw + GOLDEN)
            target = self.lowest_area + (draw >> 11) / 9007199254740992.0 * (self.highest_area - self.lowest_area)
            point = exp(log(target * (1 - ZIPF_EXPONENT)) / (1 - ZIPF_EXPONENT))
            rank = min(<uint64_t>max(point + 0.5, 1.0), self.size)
            # Of each rank's strip, keep a part at the upper end that is as large as its weight.
            if rank - point <= 0.4 or target >= area(rank + 0.5) - exp(-ZIPF_EXPONENT * log(rank)):
                return self.by_rank.record_at(rank - 1)


ORDERS = {"shuffle": Shuffle, "blocks": Blocks, "random": Uniform, "zipf": Zipf}
