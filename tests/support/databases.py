"""Makes and damages databases with the libraries themselves, not with the code under test."""

import gzip
import io
import os
import random
import struct
import sys
import tarfile
import zipfile
import zlib

import google_crc32c
import lmdb
import pyarrow
import pyarrow.parquet
import pytest
import rocksdict

from dbthroughput.backends.dataset import Dataset
from dbthroughput.backends.open_parts import OpenParts
from support.wire import tensors

if sys.version_info >= (3, 13):
    import plyvel_next as plyvel
else:
    import plyvel

ENGINES = ["native", "python"]


def some_records(count=500, value_size=100):
    source = random.Random(count)
    return [(b"key%08d" % index, source.randbytes(value_size)) for index in range(count)]


def crc_of(records):
    return zlib.crc32(b"".join(key + value for key, value in records))


def lmdb_format(version):
    """The settings that write the format 0.9 or 1.0. Skips the test if the binding cannot."""
    if int(lmdb.__version__.partition(".")[0]) >= 3:
        return {"lib_version": version}
    return pytest.skip("the 1.0 format needs lmdb 3.0") if version else {}


def write_lmdb(path, records, tables=None, **settings):
    """`tables` maps a name to its records, or to its records and flags."""
    with lmdb.open(os.fsencode(path), map_size=1 << 30, max_dbs=300, **settings) as environment:
        for name, content in {None: records, **(tables or {})}.items():
            rows, flags = content if isinstance(content, tuple) else (content, {})
            table = environment.open_db(name, **flags)
            with environment.begin(table, write=True) as transaction:
                transaction.cursor().putmulti(rows)
    return path


def write_leveldb(path, records, compact=True, **settings):
    database = plyvel.DB(os.fsencode(path), create_if_missing=True, **settings)
    for key, value in records:
        database.put(key, value)
    if compact:
        database.compact_range(start=b"", stop=b"\xff" * 8)
    database.close()
    return path


def minidb_bytes(records):
    return b"".join(struct.pack("<ii", len(k), len(v)) + k + v for k, v in records)


def write_minidb(path, records):
    path.write_bytes(minidb_bytes(records))
    return path


def write_zip(path, records):
    with zipfile.ZipFile(path, "w") as archive:
        for key, value in records:
            archive.writestr(key.decode(), value)
    return path


def write_files(path, records):
    path.mkdir()
    for key, value in records:
        file = path / os.fsdecode(key)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(value)
    return path


def write_protodb(path, records):
    """The values must be tensors that are named by their keys."""
    path.write_bytes(tensors(*(value for _, value in records)))
    return path


def write_rocksdb(path, records, tables=None, options=None):
    options = options or rocksdict.Options(raw_mode=True)
    database = rocksdict.Rdict(str(path), options)
    for name, rows in {None: records, **(tables or {})}.items():
        family = database.create_column_family(name, options) if name else database
        for key, value in rows:
            family[key] = value
        family.flush()
    del family
    database.close()
    return path


def tfrecord_bytes(values):
    def checked(content):
        crc = google_crc32c.value(content)
        return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return b"".join(checked(struct.pack("<Q", len(value))) + checked(value) for value in values)


def write_tfrecord(path, records, compress=bytes):
    """The keys must be positions."""
    path.write_bytes(compress(tfrecord_bytes(value for _, value in records)))
    return path


def by_position(records):
    return [(b"%08d" % number, value) for number, (_, value) in enumerate(records)]


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    """A member is a name and its content, or a `TarInfo`."""
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w", format=format) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
                continue
            info = tarfile.TarInfo(os.fsdecode(member[0]))
            info.size, info.mtime = (
                len(member[1]),
                0.5,
            )  # needs a pax header, as WebDataset's do
            archive.addfile(info, io.BytesIO(member[1]))
    return content.getvalue()


def write_tar(path, records, compress=bytes):
    path.write_bytes(compress(tar_bytes((key + b".bin", value) for key, value in records)))
    return path


def write_parquet(path, records, **settings):
    columns = {
        name: pyarrow.array([record[index] for record in records], pyarrow.binary())
        for index, name in enumerate(["key", "value"])
    }
    with path.open("wb") as file:
        pyarrow.parquet.write_table(
            pyarrow.table(columns), file, **{"row_group_size": 64} | settings
        )
    return path


def gzipped(write):
    return lambda path, records: write(path, records, lambda content: gzip.compress(content, 1))


def write_parts(folder, write, parts):
    folder.mkdir()
    for number, records in enumerate(parts):
        write(folder / f"part-{number}", records)
    return folder


# The key/value stores with both engines; all formats with both; and all formats.
WRITERS = {"leveldb": write_leveldb, "lmdb": write_lmdb, "minidb": write_minidb}
NATIVE = [*WRITERS, "tar", "tfrecord"]
ALL_WRITERS = {"files": write_files, **WRITERS, "protodb": write_protodb, "rocksdb": write_rocksdb}
ALL_WRITERS |= {"parquet": write_parquet, "tar": write_tar, "tfrecord": write_tfrecord}


def opened(path, engine="python"):
    """As a worker opens it."""
    dataset = Dataset.find(str(path))
    return OpenParts(dataset, lambda notice: None, native=engine == "native", readers=1)


def overwrite(file, offset, content):
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(content)


def flip_bit(file, offset):
    overwrite(file, offset, bytes([file.read_bytes()[offset] ^ 1]))


def snapshot(path):
    """Every name, content and time of change; lock files are not opened, to keep their locks."""
    entries = [path, *path.rglob("*")]
    return {
        entry: (
            entry.stat().st_mtime_ns,
            entry.stat().st_ctime_ns,
            entry.read_bytes() if entry.is_file() and entry.name != "LOCK" else None,
        )
        for entry in entries
    }
