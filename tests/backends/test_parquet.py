import datetime
import os
import struct
import sys

import msgpack
import pyarrow as arrow
import pytest
from pyarrow import parquet

from dbthroughput import DatabaseError, open_db, run
from support.commands import assert_refused, cli
from support.databases import crc_of, flip_bit, some_records, write_lmdb, write_parquet


def write(path, row_group_size=None, **columns):
    parquet.write_table(arrow.table(columns), path, row_group_size=row_group_size)
    return path


def codes_of(result):
    return [warning.code for warning in result.warnings]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([b"a", None, b""], [b"a", b"", b""]),
        (["é", "b"], ["é".encode(), b"b"]),
        (arrow.array(["a", "b", "a"]).dictionary_encode(), [b"a", b"b", b"a"]),
        (arrow.array([b"ab"], arrow.binary(2)), [b"ab"]),
        (
            [{"bytes": b"png", "path": None}, None, {"bytes": b"jpg", "path": "x"}],
            [b"png", b"", b"jpg"],
        ),
        (arrow.array([1, -1], arrow.int16()), [b"\1\0", b"\xff\xff"]),
        ([[1, 2], [], None, [None]], [struct.pack("<2q", 1, 2), b"", b"", msgpack.packb([None])]),
        (arrow.array([[1.0], [2.0]], arrow.list_(arrow.float32(), 1)), [b"\0\0\x80?", b"\0\0\0@"]),
        (
            [{"a": ["b"], "on": datetime.date(2020, 1, 2)}],
            [msgpack.packb({"a": ["b"], "on": "2020-01-02"})],
        ),
    ],
)
def test_each_kind_of_cell_becomes_bytes(cells, expected, tmp_path):
    with open_db(write(tmp_path / "db", cells=cells)) as database:
        keys = [b"%08d" % number for number in range(len(expected))]
        assert list(database.cursor()) == list(zip(keys, expected, strict=True))
        assert database.get_many(keys[::-1]) == expected[::-1]
        assert [x.code for x in database.warnings] == ["null-cells"] * (b"" in expected)


def test_images_that_lie_elsewhere_are_not_timed_as_empty(tmp_path):
    kind = arrow.struct({"bytes": arrow.binary(), "path": arrow.string()})
    path = write(tmp_path / "db", image=arrow.array([{"path": "a.jpg"}], kind))
    with pytest.raises(DatabaseError, match="lie elsewhere"):
        run(path, passes=1)


def test_all_parts_give_the_first_ones_largest_column_which_is_named(tmp_path):
    write(tmp_path / "0.parquet", **{"a": [b"1"], "a.b": [b"2" * 500]})
    write(tmp_path / "1.parquet", **{"a": [b"3" * 900], "a.b": [b"4"]})
    assert run(tmp_path, passes=1).summary.bytes == 16 + 501
    assert run(tmp_path, passes=1, option={"column": "a"}).summary.bytes == 16 + 901
    assert "column 'a.b'" in "".join(map(str, vars(cli("run", tmp_path, "--passes", 1)).values()))
    with pytest.raises(DatabaseError, match=r"no single column 'c'; its columns are 'a', 'a\.b'"):
        run(tmp_path, option={"column": "c"})


def test_convert_names_what_it_leaves_out(tmp_path):
    path = write(tmp_path / "db", image=[{"bytes": b"x" * 500, "path": "a"}], label=[1])
    done = cli("convert", path, tmp_path / "copy", "--to-type", "lmdb")
    assert "left out: 'label', 'image.path'" in " ".join(done.stderr.split())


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
