"""An open HDF5 file."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from itertools import islice, product
from typing import Any

import numpy as np

from dbthroughput.backends.faults import Fault, describe_exception, needing
from dbthroughput.backends.rows.arrays import Array
from dbthroughput.backends.rows.columns import objects
from dbthroughput.backends.rows.trees import TreeDatabase
from dbthroughput.system.shell import install_command

with needing("h5py"):
    import h5py
with suppress(ImportError):
    import hdf5plugin  # noqa: F401  # importing it registers its filters

__all__ = ["h5py"]

BYTES_MARK = "dbthroughput.bytes"  # HDF5's strings end at a zero, so bytes are rows of numbers

_FILTERS = {1: "gzip", 4: "szip", 32000: "lzf", 32001: "blosc", 32004: "lz4", 32015: "zstd"}
_NOT_COMPRESSING = (2, 3)  # shuffle and Fletcher's checksum
_MOST_CHUNKS_TO_ASK_FOR = 64


class Hdf5Db(TreeDatabase):
    def open(self) -> None:
        file = self.resources.enter_context(self.reopened())
        self.find_tables(file)
        if self.is_one_sample:  # each read opens it, as a loader's does
            file.close()

    def reopened(self) -> AbstractContextManager[Any]:
        """A lock would keep the file's writer out."""
        self.file.size()  # a folder gets our own words
        file: AbstractContextManager[Any] = h5py.File(os.fsencode(self.path), "r", locking=False)
        return file

    def array_of(self, node: Any) -> Array:
        return _Dataset(self, self._checked(node))

    def whole(self, node: Any) -> Any:
        """Asking for its filters would take as long as reading it, so that waits for a failure."""
        try:
            cells = node[()]
            return (
                _reader_of(node)(())
                if isinstance(cells, bytes) or cells.dtype.kind in "OS"
                else cells
            )
        except OSError:
            self._checked(node)
            raise

    def attributes_of(self, node: Any) -> Mapping[str, Any]:
        if not h5py.h5a.get_num_attrs(node.id):
            return {}
        return {name: value for name, value in node.attrs.items() if name != BYTES_MARK}

    def explain(self, error: Exception) -> str:
        is_ours = isinstance(error, Fault | MemoryError) or getattr(error, "errno", None)
        if is_ours:
            return describe_exception(error)
        cause = " ".join(str(error).split())[:200]
        if "already open" in cause or "locking" in cause:
            return f"a writer has it open, or had when it died ({cause}); wait, or run h5clear -s"
        return f"the file is damaged or no HDF5 ({cause}); restore it from a good copy"

    def _checked(self, node: Any) -> Any:
        settings, name = node.id.get_create_plist(), node.name.lstrip("/")
        if node.is_virtual or node.external or node.file.filename != os.fsdecode(self.path):
            # HDF5 would give fill values for a file that is missing.
            raise Fault(
                f"the array {name!r} lies in other files; give those, or time it with --job"
            )
        for number in range(settings.get_nfilters()):
            if not h5py.h5z.filter_avail(code := settings.get_filter(number)[0]):
                raise Fault(
                    f"the array {name!r} needs the filter {_FILTERS.get(code, code)}; run: "
                    f"{install_command('hdf5plugin')}"
                )
        return node


def _reader_of(node: Any) -> Any:
    """h5py gives text as bytes, whatever its declared encoding."""
    string = h5py.check_string_dtype(node.dtype)
    if string and (string.length is None or string.encoding == "utf-8"):
        return node.asstr(
            "utf-8", "strict" if string.encoding == "utf-8" else "surrogateescape"
        ).__getitem__
    return node.__getitem__


class _Dataset(Array):
    def __init__(self, database: Hdf5Db, node: Any) -> None:
        if h5py.check_ref_dtype(node.dtype):
            raise Fault(
                f"the array {node.name!r} holds references; leave it out with --option columns"
            )
        read = _reader_of(node)
        super().__init__(
            node.shape, node.dtype if read == node.__getitem__ else np.dtype(object), read
        )
        self._database, self._node, self.chunks = database, node, node.chunks
        self.habits = {"dtype": node.dtype}
        if BYTES_MARK in node.attrs:
            self.holds_bytes, self.read = True, self._read_bytes
        settings = node.id.get_create_plist()
        codes = [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]
        names = [_FILTERS.get(x, f"filter {x}") for x in codes if x not in _NOT_COMPRESSING]
        self.compression, self._is_filtered = "+".join(names) or None, bool(codes)
        self._start = None if self.chunks else node.id.get_offset()
        if node.dtype.hasobject:
            self.why_no_prefetch = f"the cells of {node.name.lstrip('/')!r} lie in HDF5's heap"

    def request(self, position: int) -> None:
        file = self._database.mapped(self._database.path)
        if self._start is not None:
            file.ask_for(self._start + position * self.row_bytes(), self.row_bytes())
        elif self.chunks:
            first = position - position % self.chunks[0]
            others = map(range, [0] * len(self.shape), self.shape[1:], self.chunks[1:])
            for corner in islice(product([first], *others), _MOST_CHUNKS_TO_ASK_FOR):
                if (chunk := self._node.id.get_chunk_info_by_coord(corner)).size:
                    file.ask_for(chunk.byte_offset, chunk.size)

    def rows_decoded(self) -> float:
        """HDF5 reads only the part that it needs of a plain chunk that its cache cannot hold."""
        cache_bytes = self._node.id.get_access_plist().get_chunk_cache()[1]
        is_bypassed = np.prod(self.chunks or ()) * self._node.dtype.itemsize > cache_bytes
        if self._node.dtype.hasobject or (is_bypassed and not self._is_filtered):
            return 1
        return super().rows_decoded()

    def _read_bytes(self, index: int | slice) -> Any:
        found = self._node[index]
        return (
            objects([x.tobytes() for x in found]) if isinstance(index, slice) else found.tobytes()
        )
