"""An open .npy or .npz file. What is not compressed is mapped, and its rows are copied."""

import struct
import threading
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import closing
from math import prod
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.lib.format import MAGIC_PREFIX
from numpy.typing import NDArray

from dbthroughput.backends.database import Description
from dbthroughput.backends.faults import Fault, describe_exception
from dbthroughput.backends.rows.arrays import Array
from dbthroughput.backends.rows.table import LARGEST_ROW
from dbthroughput.backends.rows.trees import TreeDatabase

_LOCAL_HEADER = struct.Struct("<26xHH")  # the lengths of a member's name and its extra field
_PAGE = 4096


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    start: int  # of the cells, in the file or in a compressed member
    member: zipfile.ZipInfo | None = None  # if it is compressed
    field: str | None = None  # of a structured array, which this stands for


class NumpyDb(TreeDatabase):
    def open(self) -> None:
        self._archive: zipfile.ZipFile | None = None
        self._content = self.file.content(self.options["readahead"] == "on", self.resources)
        stream = self.resources.enter_context(self.file.stream(readahead=False))
        if self.file.read(0, len(MAGIC_PREFIX)) != MAGIC_PREFIX:
            self.find_tables(self._members(stream))
            return
        with stream:
            header = _read_header(stream, self.file.size(), self.path.name)
        if not header.shape:
            raise Fault(
                "it is a single value, and has no rows; --type files reads a folder of such"
            )
        fields = header.dtype.names if len(header.shape) == 1 else None
        self.find_tables({x: header._replace(field=x) for x in fields} if fields else header)

    def array_of(self, node: _Header) -> Array:
        if node.dtype.hasobject:
            raise Fault(
                "it holds pickled objects, which could run code and are never loaded; time it "
                "with --job, or leave that array out with --option columns"
            )
        if node.member:
            assert self._archive
            return _Compressed(self._archive, node)
        order = "F" if node.is_fortran else "C"
        cells = np.ndarray(node.shape, node.dtype, self._view(node), order=order)  # type: ignore[arg-type]
        return _Mapped(self, cells[node.field] if node.field else cells, node)

    def verify(self, tables: Sequence[str], limit: int | None) -> None:
        if self._archive and limit is None and (name := self._archive.testzip()):
            raise Fault(f"{name} fails its checksum; restore the file from a good copy")

    def describe(self) -> Description:
        return Description("npz" if self._archive else "npy")

    def explain(self, error: Exception) -> str:
        kinds = ValueError, EOFError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error
        if isinstance(error, (*kinds, NotImplementedError, struct.error)):
            cause = str(error)[:200]
            return f"the file is damaged or not NumPy's ({cause}); restore it from a good copy"
        return describe_exception(error)

    def _view(self, node: _Header) -> NDArray[Any]:
        """`frombuffer` keeps the mapping from being closed under the array."""
        return np.frombuffer(self._content, np.uint8, offset=node.start)

    def _members(self, stream: IO[bytes]) -> dict[str, _Header]:
        self._archive = self.resources.enter_context(zipfile.ZipFile(stream))
        headers = {}
        for member in self._archive.infolist():
            with self._archive.open(member) as content:
                header = _read_header(content, member.file_size, member.filename)
            if member.compress_type == zipfile.ZIP_STORED:
                lengths = _LOCAL_HEADER.unpack(
                    self.file.read(member.header_offset, _LOCAL_HEADER.size)
                )
                start = member.header_offset + _LOCAL_HEADER.size + sum(lengths) + header.start
                header = header._replace(start=start)
            else:
                header = header._replace(member=member)
            headers[member.filename.removesuffix(".npy")] = header
        return headers


def _read_header(stream: IO[bytes], size: int, name: str) -> _Header:
    version = npy.read_magic(stream)  # type: ignore[no-untyped-call,unused-ignore]
    read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read(stream)  # type: ignore[no-untyped-call,unused-ignore]
    if version >= (3, 0) and dtype.names:  # it differs only in having its names as UTF-8
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    expected = stream.tell() + prod(shape) * dtype.itemsize
    if size < expected and not dtype.hasobject:
        raise Fault(
            f"{name} is truncated: it has {size:,} of {expected:,} bytes; "
            "restore it from a good copy"
        )
    if size > expected and not dtype.hasobject:
        raise Fault(
            f"{name} has {size - expected:,} bytes after its array: it is damaged, or several "
            "arrays were saved into it in turn, of which numpy.load would give only the first"
        )
    return _Header(shape, is_fortran, dtype, stream.tell())


class _Mapped(Array):
    def __init__(self, database: NumpyDb, cells: NDArray[Any], header: _Header) -> None:
        is_flat = cells.ndim == 1  # a lone cell is a copy already

        def read(index: int | slice) -> Any:
            return cells[index].copy() if not is_flat or type(index) is slice else cells[index]

        super().__init__(cells.shape, cells.dtype, read)
        self._database, self._start, self._stride = database, header.start, cells.strides[0]
        self.holds_bytes = cells.dtype.kind == "V" and is_flat and not cells.dtype.names
        self.habits = {"is_a_field": bool(header.field)}
        self._is_scattered = header.is_fortran and prod(header.shape[1:]) > 1
        if self._is_scattered:
            self.why_no_prefetch = "in Fortran order, each cell of a row lies elsewhere"

    def request(self, position: int) -> None:
        file = self._database.mapped(self._database.path)
        file.ask_for(self._start + position * self._stride, self._stride)

    def rows_decoded(self) -> float:
        return min(self.shape[0], max(1, _PAGE // self.dtype.itemsize)) if self._is_scattered else 1


class _Compressed(Array):
    """Each thread has a stream of its own, which starts again whenever it must go back."""

    compression, why_no_prefetch = "gzip", "it is compressed"

    def __init__(self, archive: zipfile.ZipFile, header: _Header) -> None:
        super().__init__(header.shape, header.dtype, self._read)
        self._archive, self._header, self._own = archive, header, threading.local()
        if header.is_fortran and prod(header.shape) * header.dtype.itemsize > LARGEST_ROW:
            raise Fault("a compressed array in Fortran order has at most 2 GiB, which is the limit")
        self.holds_bytes = self.dtype.kind == "V" and len(self.shape) == 1 and not self.dtype.names

    def rows_decoded(self) -> float:
        return self.shape[0]

    def rows_at_once(self) -> int:
        return self.shape[0] if self._header.is_fortran else super().rows_at_once()

    def _read(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._read(slice(index, index + 1))[0]
        assert self._header.member
        if self._header.is_fortran:
            with closing(self._archive.open(self._header.member)) as stream:
                return npy.read_array(stream)[index].copy()  # type: ignore[no-untyped-call,unused-ignore]
        start, stop, _ = index.indices(self.shape[0])
        if not hasattr(self._own, "stream"):
            self._own.stream = self._archive.open(self._header.member)
        self._own.stream.seek(self._header.start + start * self.row_bytes())
        content = self._own.stream.read((stop - start) * self.row_bytes())
        return np.ndarray((stop - start, *self.shape[1:]), self.dtype, content)
