"""Writes a Zarr store, of the source's version if that is one, and else the library's newest."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dbthroughput.backends.rows.arrays import BARE
from dbthroughput.backends.rows.blocks import Appender, as_json, chunk_rows, fill, require_paths
from dbthroughput.backends.rows.columns import Column, cannot_hold
from dbthroughput.backends.rows.format import Chunking, NewTable
from dbthroughput.backends.zarr.database import IS_ZARR_2, zarr

_CHUNK_BYTES = 1 << 20
_library: Any = zarr


def write(path: Path, tables: Sequence[NewTable], chunking: Chunking) -> None:
    require_paths("zarr", tables)
    habits: Any = next(iter(tables[0].habits.values()), {})
    version = 2 if IS_ZARR_2 else habits.get("version", 3)
    store = (_library.DirectoryStore if IS_ZARR_2 else _library.storage.LocalStore)(path)
    is_bare = (
        not tables[0].name and list(tables[0].columns) == [BARE] and habits.get("is_root", True)
    ) and tables[0].attributes.keys() <= {BARE}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that other programs may not know some types yet
        settings = {} if IS_ZARR_2 else {"zarr_format": version}
        root = None if is_bare else _library.open_group(store, mode="w-", **settings)
        prepared = [_prepare(store, root, table, version, chunking) for table in tables]
        for table, appenders in zip(tables, prepared, strict=True):
            fill(appenders, table.blocks)


def _prepare(
    store: Any, root: Any, table: NewTable, version: int, chunking: Chunking
) -> dict[str, Appender]:
    arrays = {}
    for name, column in table.columns.items():
        if column.is_ragged or column.dtype.hasobject:
            raise cannot_hold("zarr", name, "its cells differ in shape")
        rows = chunk_rows(chunking.rows, _CHUNK_BYTES, column, table.length)
        habits = table.habits.get(name, {})
        settings = {
            "shape": (table.length or 0, *column.fixed_shape),
            "chunks": (rows, *(max(1, size) for size in column.fixed_shape)),
            **{
                x: habits[x] for x in ("fill_value", "dimension_names") if habits.get(x) is not None
            },
        }
        path = None if root is None else f"{table.name}/{name}".lstrip("/")
        try:
            arrays[name] = _create(store, path, column, version, chunking.compression, settings)
        except (TypeError, ValueError) as error:
            raise cannot_hold("zarr", name, f"the library refuses it ({error})") from None
    for path, attributes in table.attributes.items():
        node = arrays[BARE] if root is None else _node(root, table.name, path)
        node.attrs.update(as_json(path, attributes))
    return {name: Appender(array, table.columns[name]) for name, array in arrays.items()}


def _node(root: Any, table: str, path: str) -> Any:
    """Makes a group for attributes whose own has no arrays."""
    whole = (path if path.startswith("/") else f"{table}/{path}").strip("/")
    return root if not whole else root[whole] if whole in root else root.create_group(whole)


def _create(
    store: Any,
    path: str | None,
    column: Column,
    version: int,
    compression: str | None,
    settings: Any,
) -> Any:
    import numcodecs

    name = compression or "zstd"
    dtype: Any = str if column.is_text else bytes if column.is_bytes else column.dtype
    if isinstance(dtype, np.dtype) and not dtype.names:
        dtype = np.dtype(dtype.str)  # without h5py's notes
    if version == 2:
        codecs = {
            "zstd": numcodecs.Zstd(),
            "gzip": numcodecs.GZip(6),
            "lz4": numcodecs.Blosc("lz4"),
        }
    else:
        own = _library.codecs
        codecs = {
            "zstd": own.ZstdCodec(),
            "gzip": own.GzipCodec(),
            "lz4": own.BloscCodec(cname="lz4"),
        }
    if IS_ZARR_2:
        return _library.create(
            store=store, path=path, dtype=dtype, compressor=codecs.get(name), **settings
        )
    dtype = "variable_length_bytes" if dtype is bytes else dtype
    return _library.create_array(
        store, name=path, dtype=dtype, compressors=codecs.get(name), zarr_format=version, **settings
    )
