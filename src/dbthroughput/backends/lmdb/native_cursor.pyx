"""LMDB's compiled cursors. Damage can end a scan early with no error, so both count entries."""

from libc.stdint cimport int64_t, uint16_t

from dbthroughput.backends.source cimport RecordSource, Sink, out_of_memory, sink_take

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.lmdb.pages import ADVICE

cdef enum:
    MDB_FIRST = 0
    MDB_NEXT = 8
    MDB_NOTFOUND = -30798
    TABLE_NODE = 0x02
    TABLE_RECORD_SIZE = 48

# How the record of a table with no entries ends: a count of 0 and no root page.
cdef bytes EMPTY_TABLE_END = bytes(8) + b"\xff" * 8

ctypedef struct MDB_val:
    size_t size
    const char *data

ctypedef int (*CursorGet)(void *cursor, MDB_val *key, MDB_val *value, int operation) noexcept nogil


cdef int miscounted(int64_t seen, int64_t entries) except -1 with gil:
    raise Fault(
        f"the LMDB file is damaged: a table declares {entries:,} entries, "
        f"but a scan found {seen:,}; {ADVICE}"
    )


cdef inline bint is_table_record(MDB_val *key, MDB_val *value) noexcept nogil:
    # A key points into its node, just past the node's flags and key size.
    return value.size == TABLE_RECORD_SIZE and (<const uint16_t *>key.data)[-2] == TABLE_NODE


cdef class LmdbCursor(RecordSource):
    cdef CursorGet get
    cdef void *handle
    cdef int64_t entries
    cdef int64_t seen
    cdef bint may_hold_tables
    cdef object raise_for

    def __init__(self, size_t get, size_t handle, int64_t entries, bint may_hold_tables, raise_for):
        self.get = <CursorGet><void *>get
        self.handle = <void *>handle
        self.entries = entries
        self.may_hold_tables = may_hold_tables
        self.raise_for = raise_for

    def close(self):
        self.handle = NULL  # LMDB answers a null cursor with an error

    cdef int64_t read(self, Sink *sink, int64_t count) except -1 nogil:
        cdef CursorGet get = self.get
        cdef void *handle = self.handle
        cdef bint may_hold_tables = self.may_hold_tables
        cdef int operation = MDB_NEXT if self.seen else MDB_FIRST
        cdef int code = 0
        cdef int64_t done = 0
        cdef MDB_val key, value
        while done < count:
            code = get(handle, &key, &value, operation)
            if code:
                break
            operation = MDB_NEXT
            if may_hold_tables and is_table_record(&key, &value):
                self.seen += 1
                continue
            if sink_take(sink, key.data, key.size, value.data, value.size):
                out_of_memory()
            done += 1
        self.seen += done
        if code and code != MDB_NOTFOUND:
            self.fail(code)
        if self.seen > self.entries or (code and self.seen < self.entries):
            miscounted(self.seen, self.entries)
        return done

    cdef int rewind(self) except -1 nogil:
        self.seen = 0
        return 0

    cdef int fail(self, int code) except -1 with gil:
        self.raise_for(code)


cdef class CheckedRecords:
    """The binding's records, less those that stand for tables. `entries` is -1 if unknown."""

    cdef object records
    cdef int64_t entries
    cdef int64_t seen
    cdef object table_keys
    cdef object is_table

    def __init__(self, records, int64_t entries, table_keys, is_table):
        self.records = iter(records)
        self.entries = entries
        self.table_keys = table_keys
        self.is_table = is_table

    def __iter__(self):
        return self

    def __next__(self):
        cdef tuple record
        for record in self.records:
            self.seen += 1
            if 0 <= self.entries < self.seen:
                miscounted(self.seen, self.entries)
            if len(<bytes>record[1]) != TABLE_RECORD_SIZE or not self.stands_for_table(record):
                return record
        if self.seen < self.entries:
            miscounted(self.seen, self.entries)
        raise StopIteration

    cdef bint stands_for_table(self, tuple record) except -1:
        if self.is_table is None:
            return False
        if self.table_keys:
            return record[0] in self.table_keys
        return (<bytes>record[1]).endswith(EMPTY_TABLE_END) and self.is_table(record[0])
