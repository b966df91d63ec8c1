"""Compiled, since a generator here would cost a tenth of a small record's time."""

cimport cython


@cython.final
cdef class Remembering:
    """The items of `items`. At their end it calls `confirm` with the last one, or None.

    `on_empty`, if given, gets the key of each record with an empty value, until it returns false.
    """

    cdef object items, confirm, on_empty, last

    def __init__(self, items, confirm, on_empty):
        self.items, self.confirm, self.on_empty = iter(items), confirm, on_empty

    def __iter__(self):
        return self

    def __next__(self):
        item = next(self.items, None)
        if item is None:
            self.confirm(self.last)
            raise StopIteration
        if self.on_empty is not None and not (<tuple?>item)[1] and not self.on_empty(item[0]):
            self.on_empty = None
        self.last = item
        return item
