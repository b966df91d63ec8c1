"""An LMDB environment and one read transaction, through the C API inside the binding."""

import os
import sys
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache

import lmdb

from dbthroughput.backends.lmdb.native_cursor import LmdbCursor
from dbthroughput.backends.lmdb.opening import Settings
from dbthroughput.backends.source import RecordSource
from dbthroughput.backends.support.symbols import CFunctions, Signature, obstacle_to

_NO_SUBDIR, _READ_ONLY, _NO_TLS = 0x4000, 0x20000, 0x200000
_NO_LOCK, _NO_READAHEAD = 0x400000, 0x800000
_ENTRIES_IN_STAT = 4  # MDB_stat is two ints, then four words; the last counts the entries

_SIGNATURES: dict[str, Signature] = {
    "env_create": (c_int, [c_void_p]),
    "env_set_maxdbs": (c_int, [c_void_p, c_uint]),
    "env_set_mapsize": (c_int, [c_void_p, c_size_t]),
    "env_open": (c_int, [c_void_p, c_char_p, c_uint, c_uint]),
    "env_close": (None, [c_void_p]),
    "txn_begin": (c_int, [c_void_p, c_void_p, c_uint, c_void_p]),
    "txn_id": (c_size_t, [c_void_p]),
    "txn_abort": (None, [c_void_p]),
    "dbi_open": (c_int, [c_void_p, c_char_p, c_uint, c_void_p]),
    "stat": (c_int, [c_void_p, c_uint, c_void_p]),
    "cursor_open": (c_int, [c_void_p, c_uint, c_void_p]),
    "cursor_get": (c_int, [c_void_p, c_void_p, c_void_p, c_int]),
    "get": (c_int, [c_void_p, c_uint, c_void_p, c_void_p]),
    "cursor_close": (None, [c_void_p]),
    "strerror": (c_char_p, [c_int]),
}


@cache
def c_functions(is_1_0: bool) -> CFunctions:
    # The wheel holds both engines; a build against a system library has the plain names.
    prefixes = ["mdb10_" if is_1_0 else "mdb09_", "mdb_"]
    return CFunctions(sys.modules.get("lmdb.cpython"), prefixes, _SIGNATURES)


def native_obstacle() -> str | None:
    return obstacle_to(lambda: c_functions(is_1_0=False))


class NativeStore:
    def __init__(self, settings: Settings, resources: ExitStack) -> None:
        self._mdb = mdb = c_functions(settings.is_1_0)
        self._resources = resources
        environment, self._transaction = c_void_p(), c_void_p()
        self._check(mdb.env_create(byref(environment)))
        resources.callback(mdb.env_close, environment)
        self._check(mdb.env_set_maxdbs(environment, settings.max_tables))
        self._check(mdb.env_set_mapsize(environment, settings.map_size))
        flags = _READ_ONLY | _NO_TLS
        flags |= 0 if settings.lock else _NO_LOCK
        flags |= 0 if settings.readahead else _NO_READAHEAD
        flags |= 0 if settings.layout.is_folder else _NO_SUBDIR
        path = os.fsencode(settings.layout.path)
        self._check(mdb.env_open(environment, path, flags, settings.mode))
        self._check(mdb.txn_begin(environment, None, _READ_ONLY, byref(self._transaction)))
        resources.callback(mdb.txn_abort, self._transaction)
        self.snapshot: int = mdb.txn_id(self._transaction)

    def cursor(self, name: bytes, flags: int, is_sorted: bool) -> RecordSource:
        mdb, table, handle, stat = self._mdb, c_uint(), c_void_p(), (c_size_t * 5)()
        self._check(mdb.dbi_open(self._transaction, name or None, 0, byref(table)))
        self._check(mdb.stat(self._transaction, table, stat))
        self._check(mdb.cursor_open(self._transaction, table, byref(handle)))
        self._resources.callback(mdb.cursor_close, handle)
        cursor = LmdbCursor(
            addresses={name: mdb.address(name) for name in ("cursor_get", "get")},
            transaction=self._transaction.value or 0,
            table=table.value,
            handle=handle.value or 0,
            flags=flags,
            is_sorted=is_sorted,
            entries=stat[_ENTRIES_IN_STAT],
            is_main=not name,
            raise_for=self._check,
        )
        self._resources.callback(cursor.close)
        return cursor

    def _check(self, code: int) -> None:
        if code:
            raise lmdb.Error(self._mdb.strerror(code).decode())
