"""The native LMDB cursor. A `Field` has the layout of an MDB_val."""

cimport cython
from libc.stdint cimport int64_t, uint16_t
from libc.string cimport memcpy

from dbthroughput.backends.direct cimport Place, Placer
from dbthroughput.backends.lmdb.page_fields cimport BIG_VALUE, NODE_HEADER, int_at, short_at, word_at
from dbthroughput.backends.prefetcher cimport Prefetcher
from dbthroughput.backends.source cimport Field, RecordSource, Sink, not_found, put

from dbthroughput.backends.lmdb.pages import join_duplicate
from dbthroughput.backends.lmdb.pages import DUPSORT, miscount

cdef enum:
    MDB_FIRST = 0
    MDB_GET_BOTH = 2
    MDB_GET_CURRENT = 4
    MDB_NEXT = 8
    MDB_SET_KEY = 16
    MDB_SET_RANGE = 17
    MDB_NOTFOUND = -30798
    TABLE_NODE = 0x02
    TABLE_RECORD_SIZE = 48

ctypedef int (*CursorGet)(void *cursor, Field *key, Field *value, int operation) noexcept nogil
ctypedef int (*Get)(void *transaction, unsigned table, Field *key, Field *value) noexcept nogil


cdef inline bint stands_for_table(Field *key) noexcept nogil:
    # A key points into its node, just past the node's flags and key size.
    return (<const uint16_t *>key.data)[-2] == TABLE_NODE


cdef inline void split_duplicate(Field *locator, Field *key, Field *value) noexcept nogil:
    cdef uint16_t key_size
    memcpy(&key_size, locator.data, sizeof(key_size))
    key.data, key.size = locator.data + sizeof(key_size), key_size
    value.data, value.size = key.data + key_size, locator.size - sizeof(key_size) - key_size


@cython.final
cdef class LmdbCursor(RecordSource):
    cdef CursorGet move
    cdef Get get
    cdef void *transaction
    cdef unsigned table
    cdef void *handle
    cdef bint has_duplicates, may_hold_tables
    cdef int64_t entries, seen
    cdef bytes start_key
    cdef Field start
    cdef int start_operation
    cdef object raise_for

    def __init__(
        self, addresses, size_t transaction, unsigned table, size_t handle,
        flags, bint is_sorted, int64_t entries, bint is_main, raise_for,
    ):
        self.move = <CursorGet><void *><size_t>addresses["cursor_get"]
        self.get = <Get><void *><size_t>addresses["get"]
        self.transaction = <void *>transaction
        self.table = table
        self.handle = <void *>handle
        self.is_sorted = is_sorted
        self.has_duplicates = bool(flags & DUPSORT)
        self.may_hold_tables = is_main and not self.has_duplicates
        self.entries = entries
        self.raise_for = raise_for

    def close(self):
        self.handle = self.transaction = NULL  # LMDB answers these with an error

    cdef int start_at(self, bytes locator) except -1:
        self.start_at_key(locator or b"")
        if locator is None:
            self.start_operation = MDB_FIRST
        elif self.has_duplicates:
            self.start_operation = MDB_GET_BOTH
        return 0

    cdef int start_at_key(self, bytes key) except -1:
        self.start_key = key
        self.start.data, self.start.size = key, len(key)
        self.start_operation = MDB_SET_RANGE
        self.seen = 0
        return 0

    cdef int64_t read(self, Sink *sink, int64_t count) except -1 nogil:
        # `advance`, with its state in locals: that is worth a few percent on small records.
        cdef CursorGet move = self.move
        cdef void *handle = self.handle
        cdef int64_t done = 0, skipped = 0
        cdef Field key, value
        cdef int code = move(handle, &key, &value, MDB_NEXT) if self.seen else self.begin(&key, &value)
        while not code:
            if value.size == TABLE_RECORD_SIZE and self.may_hold_tables and stands_for_table(&key):
                skipped += 1
            else:
                put(sink, &key, value.data, value.size)
                done += 1
                if done == count:
                    break
            code = move(handle, &key, &value, MDB_NEXT)
        self.seen += done + skipped
        if code:
            self.end(code)
        self.check()
        return done

    cdef int step(self, Sink *sink, Field *key) except -1 nogil:
        # Asking for a large value would touch its first page.
        cdef Field value
        return self.advance(key, &value if self.has_duplicates else NULL)

    cdef int take(self, Sink *sink, Field *key) except -1 nogil:
        cdef Field value = Field(0, key.data)
        if not sink.keys_only:
            self.require(self.move(self.handle, key, &value, MDB_GET_CURRENT))
        return put(sink, key, value.data, value.size)

    cdef bytes locator(self, Field *key):
        cdef Field value
        if not self.has_duplicates:
            return key.data[:key.size]
        self.require(self.move(self.handle, key, &value, MDB_GET_CURRENT))
        return join_duplicate(key.data[:key.size], value.data[:value.size])

    cdef int check(self) except -1 nogil:
        return self.miscounted() if self.seen > self.entries else 0

    cdef int fetch(self, Sink *sink, Field *locator) except -1 nogil:
        cdef Field key = locator[0], value
        cdef int code
        if self.has_duplicates:
            split_duplicate(locator, &key, &value)
            code = self.move(self.handle, &key, &value, MDB_GET_BOTH)
        else:
            code = self.get(self.transaction, self.table, &key, &value)
        if code == MDB_NOTFOUND:
            not_found(locator)
        self.require(code)
        return put(sink, &key, value.data, value.size)

    cdef inline int advance(self, Field *key, Field *value) except -1 nogil:
        cdef int code
        while True:
            code = self.move(self.handle, key, value, MDB_NEXT) if self.seen else self.begin(key, value)
            if code:
                return self.end(code)
            self.seen += 1
            if not (self.may_hold_tables and stands_for_table(key)):
                return 1

    cdef int begin(self, Field *key, Field *value) noexcept nogil:
        key[0] = self.start
        if self.start_operation == MDB_GET_BOTH:
            split_duplicate(&self.start, key, value)
        return self.move(self.handle, key, value, self.start_operation)

    cdef int end(self, int code) except -1 nogil:
        if code != MDB_NOTFOUND:
            self.require(code)
        if self.start_operation == MDB_FIRST and self.seen != self.entries:
            self.miscounted()
        return 0

    cdef inline int require(self, int code) except -1 nogil:
        return self.fail(code) if code else 0

    cdef int fail(self, int code) except -1 with gil:
        self.raise_for(code)

    cdef int miscounted(self) except -1 with gil:
        raise miscount(self.seen, self.entries)


@cython.final
cdef class LmdbPlacer(Placer):
    """LMDB finds the key, and its node tells where the value is. `leaves` asks for its leaf."""

    cdef LmdbCursor cursor
    cdef Prefetcher leaves
    cdef int64_t page_size
    cdef bint is_1_0

    def __init__(self, int descriptor, LmdbCursor cursor not None, Prefetcher leaves not None, page_size, is_1_0):
        super().__init__(descriptor)
        self.cursor, self.leaves, self.page_size, self.is_1_0 = cursor, leaves, page_size, is_1_0

    cdef void request(self, Field *locator, int stage) noexcept nogil:
        self.leaves.request(locator, stage)

    cdef int locate(self, Field *locator, Place *place) except -1 nogil:
        cdef Field key = locator[0]
        cdef int code = self.cursor.move(self.cursor.handle, &key, NULL, MDB_SET_KEY)
        if code == MDB_NOTFOUND:
            return 0
        self.cursor.require(code)
        if self.cursor.may_hold_tables and stands_for_table(&key):
            return 0
        cdef const char *node = key.data - NODE_HEADER
        cdef const char *content = key.data + key.size + (key.size & self.is_1_0)
        place.extent.size = int_at(node)
        if short_at(node + 4) & BIG_VALUE:
            place.extent.offset = min(word_at(content), 1ULL << 46) * self.page_size + (24 if self.is_1_0 else 16)
        else:
            place.memory = content
        return 1
