"""Compiled, since a generator here would cost a tenth of a small record's time."""

cimport cython


@cython.final
cdef class Remembering:
    """The items of `items`. At their end it calls `confirm` with the last one, or None."""

    cdef object items, confirm
    cdef readonly object last

    def __init__(self, items, confirm):
        self.items, self.confirm = iter(items), confirm

    def __iter__(self):
        return self

    def __next__(self):
        item = next(self.items, None)
        if item is None:
            self.confirm(self.last)
            raise StopIteration
        self.last = item
        return item
