"""Writes rows with each format's own library."""

import gzip
import json
import struct
import warnings

import deltalake
import h5py
import numpy as np
import pyarrow as pa
import pytest
import zarr
from pyarrow import parquet

from dbthroughput import open_db
from dbthroughput.records.recognition import AnyCodec

IS_ZARR_2 = zarr.__version__.startswith("2.")
needs_zarr_3 = pytest.mark.skipif(IS_ZARR_2, reason="needs zarr 3")


def some_arrays(count=300):
    images = np.random.default_rng(count).integers(0, 200, (count, 4, 6), np.uint8)
    return {"image": images, "label": np.arange(count)}


def table_of(arrays):
    def column(array):
        built = pa.array(array.ravel())
        for size in reversed(array.shape[1:]):
            built = pa.FixedSizeListArray.from_arrays(built, size)
        return built

    return pa.table({name: column(array) for name, array in arrays.items()})


def write_arrow(path, table, new=pa.ipc.new_file, rows=64, **options):
    table = table_of(table) if isinstance(table, dict) else table
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return path


def write_hdf5(path, arrays, rows=None, **settings):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            chunks = {"chunks": (rows, *array.shape[1:])} if rows else {}
            file.create_dataset(name, data=array, **chunks, **settings)
    return path


def write_npz(path, arrays, save=np.savez):
    with path.open("wb") as file:
        save(file, **arrays)
    return path


def write_npy(path, array):
    if isinstance(array, dict):
        fields = array
        array = np.zeros(
            len(fields["label"]), [(x, y.dtype, y.shape[1:]) for x, y in fields.items()]
        )
        for name, cells in fields.items():
            array[name] = cells
    with path.open("wb") as file:
        np.save(file, array)
    return path


def write_zarr(path, arrays, rows=64, version=2, shard_rows=None, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        group = zarr.open_group(
            str(path), mode="w", **{} if IS_ZARR_2 else {"zarr_format": version}
        )
        for name, array in arrays.items():
            own = {"shards": (shard_rows, *array.shape[1:])} if shard_rows else {}
            create = group.create if IS_ZARR_2 else group.create_array
            chunks, dtype = (rows, *array.shape[1:]), str if array.dtype == object else array.dtype
            create(name, shape=array.shape, dtype=dtype, chunks=chunks, **own, **settings)[:] = (
                array
            )
    return path


def write_jsonl(path, arrays, compress=bytes):
    rows = zip(*(array.tolist() for array in arrays.values()), strict=True)
    lines = (json.dumps(dict(zip(arrays, row, strict=True))) + "\n" for row in rows)
    path.write_bytes(compress("".join(lines).encode()))
    return path


def write_delta(path, arrays):
    deltalake.write_deltalake(path, pa.table({name: x.tolist() for name, x in arrays.items()}))
    return path


def write_megatron(path, sequences, documents=None):
    """`path` ends in .bin."""
    sizes = np.array(list(map(len, sequences)), "<i4")
    starts = (sizes.cumsum(dtype="<i8") - sizes) * 2
    documents = np.array(range(len(sizes) + 1) if documents is None else documents, "<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(sizes), len(documents))
    path.with_suffix(".idx").write_bytes(
        header + sizes.tobytes() + starts.tobytes() + documents.tobytes()
    )
    path.write_bytes(np.concatenate(sequences).astype("<u2").tobytes())
    return path


def write_parquet_rows(path, arrays, rows=64, **settings):
    parquet.write_table(table_of(arrays), path, row_group_size=rows, **settings)
    return path


def write_hugging_face(folder, tables):
    """As `save_to_disk` does. Each table is a part."""
    folder.mkdir(parents=True)
    names = [f"data-{n:05}-of-{len(tables):05}.arrow" for n in range(len(tables))]
    for name, table in zip(names, tables, strict=True):
        write_arrow(folder / name, table, pa.ipc.new_stream)
    (folder / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": x} for x in names]})
    )
    (folder / "dataset_info.json").write_text("{\n}")
    return folder


# By name: the type, and a function that writes `some_arrays()` at a path.
ROW_WRITERS = {
    "arrow file": ("arrow", write_arrow),
    "arrow stream": ("arrow", lambda path, x: write_arrow(path, x, pa.ipc.new_stream)),
    "arrow, zstd": ("arrow", lambda path, x: write_arrow(path, x, compression="zstd")),
    "arrow stream, lz4": (
        "arrow",
        lambda path, x: write_arrow(path, x, pa.ipc.new_stream, compression="lz4"),
    ),
    "delta": ("delta", write_delta),
    "hdf5": ("hdf5", write_hdf5),
    "hdf5, gzip": ("hdf5", lambda path, x: write_hdf5(path, x, 7, compression="gzip")),
    "jsonl": ("jsonl", write_jsonl),
    "jsonl, gzip": ("jsonl", lambda path, x: write_jsonl(path, x, gzip.compress)),
    "npy": ("numpy", write_npy),
    "npz": ("numpy", write_npz),
    "npz, compressed": ("numpy", lambda path, x: write_npz(path, x, np.savez_compressed)),
    "parquet": ("parquet", write_parquet_rows),
    "zarr 2": ("zarr", write_zarr),
}
if not IS_ZARR_2:
    ROW_WRITERS["zarr 3"] = "zarr", lambda path, x: write_zarr(path, x, version=3)
    ROW_WRITERS["zarr 3, shards"] = "zarr", lambda path, x: write_zarr(path, x, 16, 3, 128)
STREAMS = {"jsonl, gzip", "npz, compressed"}


def plain(item):
    if isinstance(item, dict):
        return {name: plain(inner) for name, inner in item.items()}
    if isinstance(item, list | tuple):
        return list(map(plain, item))
    return item.tolist() if isinstance(item, np.ndarray | np.generic) else item


def rows_in(path, *tables, **options):
    """As `--decode auto` sees them, with lists for arrays."""
    with open_db(path, **options) as database:
        return [plain(AnyCodec().load(value)) for _, value in database.cursor(*tables)]


def rows_of(arrays):
    return [
        dict(zip(arrays, plain(row), strict=True)) for row in zip(*arrays.values(), strict=True)
    ]
