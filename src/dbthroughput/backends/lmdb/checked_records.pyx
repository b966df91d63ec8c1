"""Filters and counts what the binding's iterator gives, at almost no cost."""

from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int64_t

from dbthroughput.backends.lmdb.pages import miscount

cdef extern from "Python.h":
    Py_ssize_t Py_SIZE(PyObject *value)

cdef enum:
    TABLE_RECORD_SIZE = 48

# How the record of a table with no entries ends: a count of 0 and no root page.
cdef bytes EMPTY_TABLE_END = bytes(8) + b"\xff" * 8


cdef class CheckedRecords:
    """Records or keys, less those that stand for tables. `entries` is -1 if unknown."""

    cdef object items
    cdef int64_t entries
    cdef readonly int64_t seen
    cdef object table_keys
    cdef object is_table

    def __init__(self, items, int64_t entries, table_keys, is_table):
        self.items = iter(items)
        self.entries = entries
        self.table_keys = table_keys or None
        self.is_table = is_table

    def __iter__(self):
        return self

    def __next__(self):
        while True:
            item = next(self.items, None)
            if item is None:
                if self.seen < self.entries:
                    raise miscount(self.seen, self.entries)
                raise StopIteration
            self.seen += 1
            if 0 <= self.entries < self.seen:
                raise miscount(self.seen, self.entries)
            if self.is_table is None or is_plainly_data(item) or not self.stands_for_table(item):
                return item

    cdef bint stands_for_table(self, item) except -1:
        if type(item) is not tuple:
            return self.table_keys is not None and item in self.table_keys
        key, value = <tuple>item
        if self.table_keys is not None and key in self.table_keys:
            return True
        return (<bytes>value).endswith(EMPTY_TABLE_END) and self.is_table(key)


cdef inline bint is_plainly_data(item) noexcept:
    return type(item) is tuple and Py_SIZE(PyTuple_GET_ITEM(item, 1)) != TABLE_RECORD_SIZE
