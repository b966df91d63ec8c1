"""Opens a shadow through the C API of the LevelDB library that plyvel has loaded."""

import os
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_size_t, c_ubyte, c_void_p, string_at
from pathlib import Path

from dbthroughput.backends.leveldb.binding import EXTENSION
from dbthroughput.backends.leveldb.native_cursor import LevelDbCursor
from dbthroughput.backends.leveldb.shadow import WRITE_BUFFER_BYTES
from dbthroughput.backends.source import RecordSource
from dbthroughput.backends.support.symbols import CFunctions, Signature

_ITERATOR_FUNCTIONS = ("seek_to_first", "seek", "next", "valid", "key", "value", "get_error")
_CALLED_BY_THE_CURSOR = ("get", "free", *(f"iter_{name}" for name in _ITERATOR_FUNCTIONS))
_SIGNATURES: dict[str, Signature] = {
    **{name: (None, []) for name in _CALLED_BY_THE_CURSOR},
    "options_create": (c_void_p, []),
    "options_set_paranoid_checks": (None, [c_void_p, c_ubyte]),
    "options_set_write_buffer_size": (None, [c_void_p, c_size_t]),
    "options_destroy": (None, [c_void_p]),
    "readoptions_create": (c_void_p, []),
    "readoptions_set_verify_checksums": (None, [c_void_p, c_ubyte]),
    "readoptions_destroy": (None, [c_void_p]),
    "open": (c_void_p, [c_void_p, c_char_p, c_void_p]),
    "close": (None, [c_void_p]),
    "free": (None, [c_void_p]),
    "create_iterator": (c_void_p, [c_void_p, c_void_p]),
    "iter_destroy": (None, [c_void_p]),
}


class StatusError(Exception):
    """Carries LevelDB's message as bytes, as plyvel's errors do."""


def c_functions() -> CFunctions:
    return CFunctions(EXTENSION, ["leveldb_"], _SIGNATURES)


class NativeStore:
    def __init__(self, shadow: Path, verify_checksums: bool, resources: ExitStack) -> None:
        self._leveldb = leveldb = c_functions()
        self._resources = resources
        options = leveldb.options_create()
        resources.callback(leveldb.options_destroy, options)
        leveldb.options_set_paranoid_checks(options, True)
        leveldb.options_set_write_buffer_size(options, WRITE_BUFFER_BYTES)
        self._read_options = leveldb.readoptions_create()
        resources.callback(leveldb.readoptions_destroy, self._read_options)
        leveldb.readoptions_set_verify_checksums(self._read_options, verify_checksums)
        error = c_void_p()
        self._database = leveldb.open(options, os.fsencode(shadow), byref(error))
        if error.value:
            self._raise(error.value)
        resources.callback(leveldb.close, self._database)

    def cursor(self) -> RecordSource:
        leveldb = self._leveldb
        iterator = leveldb.create_iterator(self._database, self._read_options)
        self._resources.callback(leveldb.iter_destroy, iterator)
        addresses = {name: leveldb.address(name) for name in _CALLED_BY_THE_CURSOR}
        cursor = LevelDbCursor(addresses, self._database, self._read_options, iterator, self._raise)
        self._resources.callback(cursor.close)
        return cursor

    def _raise(self, message_address: int) -> None:
        message = string_at(message_address)
        self._leveldb.free(message_address)
        raise StatusError(message)
