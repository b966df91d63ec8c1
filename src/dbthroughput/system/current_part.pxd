cdef void enter_part(int number) noexcept nogil
