import gzip
import random
import zlib

import numpy as np
import pytest
import tfrecord

from dbthroughput import DatabaseError, open_db, run
from dbthroughput.backends.support import streams
from dbthroughput.records import codecs
from dbthroughput.records.recognition import AnyCodec
from support.commands import cli
from support.databases import (
    ENGINES,
    by_position,
    crc_of,
    flip_bit,
    gzipped,
    some_records,
    tfrecord_bytes,
    write_lmdb,
    write_tar,
    write_tfrecord,
)

RECORDS = by_position(some_records(300, 3000))
both_engines = pytest.mark.parametrize("engine", ENGINES)


def two_members(content):
    return gzip.compress(content[:1001]) + bytes(5) + gzip.compress(content[1001:]) + bytes(70_000)


@both_engines
@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, two_members])
def test_compression_is_told_from_the_bytes(engine, compress, tmp_path):
    result = run(
        write_tfrecord(tmp_path / "db", RECORDS, compress), engine=engine, passes=2, checksum=True
    )
    assert (result.database.type, result.summary.crc32) == ("tfrecord", crc_of(RECORDS * 2))


@pytest.mark.parametrize("write", [write_tfrecord, write_tar])
@pytest.mark.parametrize("piece", [1, 12, 511, 512, 1300, 9000])
def test_records_may_lie_across_a_streams_pieces_in_any_way(write, piece, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_PIECE_BYTES", piece)
    records = by_position([(b"", random.Random(n).randbytes(n**2 % 3001)) for n in range(80)])
    with open_db(gzipped(write)(tmp_path / "db", records)) as database:
        assert list(database.cursor()) == records


@pytest.mark.parametrize("size", [0, 10, 0x088B1F, 0x8B1F, 0x9C78])
def test_a_first_length_that_looks_like_another_format(size, tmp_path):
    records = by_position([(b"", bytes(size)), (b"", b"next")])
    with open_db(write_tfrecord(tmp_path / "db", records)) as database:
        assert list(database.cursor()) == records


@both_engines
def test_lengths_are_always_checked_and_values_on_request(engine, tmp_path):
    path = write_tfrecord(tmp_path / "db", RECORDS)
    flip_bit(path, 3016 + 100)
    assert run(path, engine=engine, passes=1).database.verified is False
    for order in ("sequential", "shuffle"):
        with pytest.raises(DatabaseError, match=r"record 1 at offset 3,016 .* value fails"):
            run(path, engine=engine, passes=1, verify_checksums=True, order=order)
    flip_bit(path, 2 * 3016 + 1)
    with pytest.raises(DatabaseError, match=r"record 2 .* length fails"):
        run(path, engine=engine, passes=1)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("lost", [1, 3010])
def test_a_cut_file_is_refused(compress, lost, tmp_path):
    (path := tmp_path / "db").write_bytes(compress(tfrecord_bytes(dict(RECORDS).values()))[:-lost])
    with pytest.raises(DatabaseError, match="truncated"):
        run(path, passes=1)


def test_converting_needs_renumber_and_the_package_reads_the_copy(tmp_path):
    source = write_lmdb(tmp_path / "db", records := some_records(50))
    done = cli("convert", source, tmp_path / "copy", "--to-type", "tfrecord")
    assert (done.returncode, "--renumber" in done.stderr) == (2, True)
    flags = ["--to-type", "tfrecord", "--renumber"]
    assert cli("convert", source, tmp_path / "parts", *flags, "--parts", 2).returncode == 0
    assert cli("convert", source, tmp_path / "one.gz", *flags).returncode == 0
    values = [value for _, value in records]
    assert (tmp_path / "parts/part-0001.tfrecord").read_bytes() == tfrecord_bytes(values[25:])
    read = tfrecord.tfrecord_iterator(str(tmp_path / "one.gz"), compression_type="gzip")
    assert list(map(bytes, read)) == values


def decoded(value):
    content = AnyCodec().decode(value, None).content
    return {
        k: (v.dtype.name, v.tolist()) if isinstance(v, np.ndarray) else v
        for k, v in content.items()
    }


def test_examples_become_dictionaries_of_arrays():
    write = tfrecord.TFRecordWriter
    features = {
        "n": ([1, -2], "int"),
        "f": (0.5, "float"),
        "b": (b"x", "byte"),
        "bs": ([b"x", b""], "byte"),
    }
    plain = {"b": b"x", "bs": [b"x", b""], "f": ("float32", [0.5]), "n": ("int64", [1, -2])}
    assert list(decoded(write.serialize_tf_example(features)).items()) == list(plain.items())
    steps = {"even": ([[1, 2], [3, 4]], "int"), "n": ([[5]], "int")}
    lists = {"even": ("int64", [[1, 2], [3, 4]])}
    assert decoded(write.serialize_tf_sequence_example(features, steps)) == plain | lists | {
        "feature_lists/n": ("int64", [[5]])
    }
    assert decoded(write.serialize_tf_sequence_example({}, steps)) == lists | {
        "n": ("int64", [[5]])
    }


def test_a_small_example_is_not_taken_for_an_empty_tensor():
    value = tfrecord.TFRecordWriter.serialize_tf_example({"y": (0, "int")})
    assert decoded(value) == {"y": ("int64", [0])}
    assert codecs.load("tfexample").decode(b"", None).content == {}
