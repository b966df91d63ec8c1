import datetime
import decimal
import os
import struct
import sys

import msgpack
import numpy as np
import pyarrow as arrow
import pytest
from pyarrow import parquet

from dbthroughput import DatabaseError, open_db, run
from dbthroughput.records.decoding import Decoder
from support.commands import assert_refused, cli
from support.databases import crc_of, flip_bit, opened, some_records, write_lmdb, write_parquet


def write(path, row_group_size=None, **columns):
    parquet.write_table(arrow.table(columns), path, row_group_size=row_group_size)
    return path


def rows_of(path, **option):
    with open_db(path, option=option) as database:
        return [
            Decoder(["msgpack"], None, None).samples([x], 1e9)[0].content
            for _, x in database.cursor()
        ]


def codes_of(result):
    return [warning.code for warning in result.warnings]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([b"a", b""], [b"a", b""]),
        (["é", "b"], ["é".encode(), b"b"]),
        (arrow.array(["a", "b", "a"]).dictionary_encode(), [b"a", b"b", b"a"]),
        (arrow.array([b"ab"], arrow.binary(2)), [b"ab"]),
        (
            [{"bytes": b"png", "path": None}, {"bytes": b"jpg", "path": "x"}],
            [b"png", b"jpg"],
        ),
        (arrow.array([1, -1], arrow.int16()), [b"\1\0", b"\xff\xff"]),
        ([[1, 2], [], [None]], [struct.pack("<2q", 1, 2), b"", msgpack.packb([None])]),
        (arrow.array([[1.0], [2.0]], arrow.list_(arrow.float32(), 1)), [b"\0\0\x80?", b"\0\0\0@"]),
        (
            [{"a": ["b"], "on": datetime.date(2020, 1, 2)}],
            [msgpack.packb({"a": ["b"], "on": "2020-01-02"})],
        ),
    ],
)
def test_each_kind_of_cell_becomes_bytes(cells, expected, tmp_path):
    with open_db(write(tmp_path / "db", cells=cells), option={"column": "cells"}) as database:
        keys = [b"%08d" % number for number in range(len(expected))]
        assert list(database.cursor()) == list(zip(keys, expected, strict=True))
        assert database.get_many(keys[::-1]) == expected[::-1]


def test_a_null_is_never_taken_for_empty_bytes(tmp_path):
    path = write(tmp_path / "db", key=[b"a", b"b"], value=[None, b""])
    assert rows_of(path) == [{"key": b"a", "value": None}, {"key": b"b", "value": b""}]
    assert rows_of(path, columns="value") == [{"value": None}, {"value": b""}]
    with pytest.raises(DatabaseError, match="columns=NAME keeps nulls"):
        run(path, passes=1, checksum=True, option={"column": "value"})


def test_images_that_lie_elsewhere_are_not_timed_as_empty(tmp_path):
    kind = arrow.struct({"bytes": arrow.binary(), "path": arrow.string()})
    path = write(tmp_path / "db", image=arrow.array([{"path": "a.jpg"}], kind))
    with pytest.raises(DatabaseError, match="lie elsewhere"):
        run(path, passes=1, checksum=True, option={"column": "image"})


@pytest.mark.parametrize("more", [{}, {"order": "shuffle"}, {"decode": "auto"}, {"checksum": True}])
def test_every_column_is_read_unless_some_are_chosen(more, tmp_path):
    write(tmp_path / "0.parquet", **{x: arrow.array([], "binary") for x in ("a", "a.b", "c")})
    columns = {"a": [b"3" * 900, b""], "a.b": ["4", None], "c": [[1, 2], [3]]}
    write(tmp_path / "1.parquet", **columns)
    for option, size in [({}, 925), ({"column": "a"}, 900), ({"columns": "c,a.b"}, 25)]:
        assert run(tmp_path, passes=1, option=option, **more).summary.bytes == 16 + size
    with pytest.raises(DatabaseError, match=r"no single column 'd'; its columns are 'a', 'a\.b'"):
        run(tmp_path, option={"columns": "a,d"})


TYPED = {
    "image": [{"bytes": b"png", "path": None}, None, {"bytes": b"", "path": "x"}],
    "label": arrow.array([1, None, 3], arrow.int8()),
    "kind": arrow.array(["cat", None, "cat"]).dictionary_encode(),
    "at": arrow.array([10**18 + 1, None, 0], arrow.timestamp("ns", "Europe/Paris")),
    "times": arrow.array([[1], None, [None]], arrow.list_(arrow.time64("ns"))),
    "took": arrow.array([5, None, 7], arrow.duration("ns")),
    "price": [decimal.Decimal("0.10"), None, decimal.Decimal("2.00")],
    "tokens": arrow.array([[1, 2], [None], []], arrow.list_(arrow.int16())),
    "pair": arrow.array([[1.0, 2.0]] * 3, arrow.list_(arrow.float32(), 2)),
    "tags": arrow.array([[("a", 1)], None, []], arrow.map_(arrow.string(), arrow.int64())),
    "nothing": [None] * 3,
    "flag": [True, False, None],
}


def test_a_row_keeps_every_digit_and_null_in_any_format(tmp_path):
    path = write(tmp_path / "db", row_group_size=2, **TYPED)
    assert cli("convert", path, tmp_path / "copy", "--to-type", "lmdb").returncode == 0
    first, second, third = rows_of(tmp_path / "copy")
    assert [first.pop(x).tolist() for x in ("tokens", "pair")] == [[1, 2], [1, 2]]
    assert first == {
        **{"image": {"bytes": b"png", "path": None}, "label": 1, "kind": "cat"},
        **{"at": "2001-09-09 01:46:40.000000001Z", "times": ["00:00:00.000000001"], "took": "5ns"},
        **{"price": "0.10", "tags": [["a", 1]], "nothing": None, "flag": True},
    }
    assert [name for name, cell in second.items() if cell is not None] == ["tokens", "pair", "flag"]
    assert (second["tokens"], third["tags"], third["image"]["bytes"]) == ([None], [], b"")
    # The key, then each column's cells. A null takes its column's width, if that is fixed.
    size = 24 + 4 + 3 + 6 + 24 + 16 + 24 + 48 + 6 + 24 + 9 + 0 + 3
    assert run(path, decode="auto", batch_size=3, passes=1).summary.bytes == size


@pytest.mark.parametrize(
    ("flags", "rows"), [("", [0, 1, 2]), ("--parts 2", [0, 1, 2]), ("--exclude *1", [0, 2])]
)
def test_a_parquet_copy_has_the_same_columns_and_types(flags, rows, tmp_path):
    path, copy = write(tmp_path / "db", **TYPED), tmp_path / "copy"
    done = cli("convert", path, copy, "--to-type", "parquet", *flags.split())
    assert done.returncode == 0, done.stderr
    copied, original = parquet.read_table(copy), parquet.read_table(path).take(rows)
    assert copied.schema == original.schema
    assert copied.drop_columns("kind").equals(original.drop_columns("kind"))
    assert copied["kind"].to_pylist() == original["kind"].to_pylist()


def test_partition_folders_are_columns_of_a_row_and_of_a_copy(tmp_path):
    folders = ["year=2020/city=New%20York", "year=__HIVE_DEFAULT_PARTITION__/city=007"]
    for number, folder in enumerate(folders):
        (place := tmp_path / "lr=1/table" / folder).mkdir(parents=True)
        write(place / "part-0.parquet", id=[number])
    rows = [{"id": 0, "year": 2020, "city": "New York"}, {"id": 1, "year": None, "city": "007"}]
    table = tmp_path / "lr=1/table"
    assert rows_of(table) == rows_of(table / "*/*/*.parquet") == rows
    assert rows_of(table, columns="city") == [{"city": "New York"}, {"city": "007"}]
    assert cli("convert", table, tmp_path / "copy", "--to-type", "parquet").returncode == 0
    assert parquet.read_table(tmp_path / "copy").to_pylist() == rows


@pytest.mark.parametrize("year", [2020, 9999])
def test_sparks_old_times_do_not_wrap_around(year, tmp_path):
    table = arrow.table({"at": [datetime.datetime(year, 12, 31)]})
    parquet.write_table(table, tmp_path / "db", use_deprecated_int96_timestamps=True)
    assert rows_of(tmp_path / "db")[0]["at"].startswith(f"{year}-12-31 00:00:00.000000")


@pytest.mark.parametrize("plaintext_footer", [True, False])
def test_encryption_is_named(plaintext_footer, tmp_path):
    encryption = pytest.importorskip("pyarrow.parquet.encryption")

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, name):
            return key.hex()

    settings = encryption.EncryptionConfiguration(
        footer_key="f", column_keys={"k": ["b"]}, plaintext_footer=plaintext_footer
    )
    factory = encryption.CryptoFactory(lambda _: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    table = arrow.table({"a": [1], "b": [2]})
    parquet.write_table(table, tmp_path / "db", encryption_properties=properties)
    assert_refused(cli("run", tmp_path / "db"), 3, "encrypted")


def test_a_large_cell_that_repeats_is_decoded_one_row_at_a_time(tmp_path):
    cells = arrow.DictionaryArray.from_arrays([0] * 300, [bytes(5_000_000)])
    parquet.write_table(arrow.table({"cell": cells}), tmp_path / "db", store_schema=False)
    with opened(tmp_path / "db") as parts:
        assert next(parts.parts[0].database.table("").batches(0)).count == 1


def test_a_round_trip_is_exact_and_pyarrow_reads_the_file(tmp_path):
    records = [(b"\0.long key" * 40, b""), *some_records(90, 5), (b"\xff", b"\xff")]
    source, copy = write_lmdb(tmp_path / "db", records), tmp_path / "s3:copy"
    for pair, kind in [((source, copy), "parquet"), ((copy, tmp_path / "back"), "lmdb")]:
        done = cli("convert", *pair, "--to-type", kind)
        assert (done.returncode, "warning" in done.stderr.lower()) == (0, False)
    assert list(open_db(tmp_path / "back").cursor()) == records
    with copy.open("rb") as file:
        assert [tuple(row.values()) for row in parquet.read_table(file).to_pylist()] == records


def test_page_checksums_are_checked_on_request(tmp_path):
    path = write_parquet(tmp_path / "db", some_records(60, 1000), write_page_checksum=True)
    flip_bit(path, 30_000)
    assert run(path, passes=1).summary.items == 60
    with pytest.raises(DatabaseError, match=r"damaged.*CRC"):
        run(path, passes=1, verify_checksums=True)


def test_a_shuffle_warns_only_of_large_groups_and_its_remedy_works(tmp_path):
    records = some_records(40, 100_000)
    large = write_parquet(tmp_path / "large", records)
    small = write_parquet(tmp_path / "small", records, row_group_size=4)
    results = [run(path, order="shuffle", passes=1, checksum=True) for path in (large, small)]
    assert results[0].summary.crc32 == results[1].summary.crc32 != crc_of(records)
    assert ["large-row-groups" in codes_of(each) for each in results] == [True, False]
    assert "large-row-groups" not in codes_of(run(large, order="blocks", passes=1))


def test_a_sweep_says_that_row_groups_are_other_blocks(tmp_path):
    groups = write_parquet(tmp_path / "a.parquet", some_records())
    records = write_lmdb(tmp_path / "a.lmdb", some_records())
    done = cli("sweep", groups, records, "--order", "blocks", "--passes", 1, "--runs", 1)
    assert f"[uneven-blocks]: {groups} was shuffled by whole row groups" in done.stderr


def test_a_missing_extra_gives_the_command_that_installs_it(tmp_path):
    path = write_parquet(tmp_path / "data.parquet", some_records())
    (tmp_path / "pyarrow.py").write_text("raise ImportError('not installed')")
    done = cli("run", path, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert_refused(done, 3, f"{sys.executable} -m pip install pyarrow")


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"decode": "auto", "limit": 30_000}])
def test_a_wide_file_is_read_whole(options, tmp_path):
    path = write(tmp_path / "db", **{f"f{n}": np.arange(30_000) * n for n in range(20)})
    assert run(path, passes=1, **options).summary.bytes == 30_000 * (8 + 20 * 8)
    with open_db(path) as database:
        assert msgpack.unpackb(database.get_many([b"00029999"])[0])["f19"] == 29_999 * 19
