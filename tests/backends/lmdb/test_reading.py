import os
import random
import resource
import struct

import lmdb
import pytest

from dbthroughput import DatabaseError, UsageError, open_db, run
from dbthroughput.backends.lmdb.pages import PageFile
from support.commands import assert_refused, cli, run_json, warning_codes
from support.databases import (
    ENGINES,
    crc_of,
    lmdb_format,
    overwrite,
    snapshot,
    some_records,
    write_lmdb,
)

PAGE = os.sysconf("SC_PAGE_SIZE")
RECORDS = some_records(3000)
DUPLICATES = [(b"k", b"%05d" % index) for index in range(2000)] + [(b"l", b"one")]
INTEGERS = [(struct.pack("=Q", number), b"v") for number in (1, 2, 256, 70_000)]
# Data that looks just like the record of an empty table.
LOOKALIKE = [(b"lookalike", bytes(40) + b"\xff" * 8)]
TABLES = {
    b"zebra": [(b"a", b""), (b"b", bytes(48))],
    b"Dups": (DUPLICATES, {"dupsort": True}),
    b"empty": [],
    b"fixed": (DUPLICATES[:-1], {"dupsort": True, "dupfixed": True}),
    "entiers é".encode(): (INTEGERS[::-1], {"integerkey": True}),
}
IN_ORDER = DUPLICATES + INTEGERS + DUPLICATES[:-1] + TABLES[b"zebra"]


@pytest.fixture(params=[0, 1], ids=["0.9", "1.0"])
def write(request, tmp_path):
    def write(records, tables=None, **settings):
        return write_lmdb(
            tmp_path / "db", records, tables, **lmdb_format(request.param), **settings
        )

    return write


def assert_reads(path, engine, records, **options):
    result = run(path, engine=engine, passes=1, checksum=True, **options)
    assert (result.summary.items, result.summary.crc32) == (len(records), crc_of(records))
    return result


def leaf_offsets(path):
    with PageFile(path / "data.mdb") as file:
        meta = file.newest_meta()
        return [offset for offset, _ in file.leaves(meta, meta.main)], 24 if file.is_1_0 else 16


@pytest.mark.parametrize("form", ["data.mdb", "single file", "single data.mdb", "link to data"])
def test_each_way_to_name_it(form, write, engine, tmp_path):
    path = write(RECORDS, subdir=not form.startswith("single"))
    if form == "data.mdb":
        path /= "data.mdb"
    elif form == "single data.mdb":
        path = path.rename(tmp_path / "data.mdb")
    elif form == "link to data":
        (tmp_path / "link").symlink_to(path / "data.mdb")
        path = tmp_path / "link"
    before = snapshot(tmp_path)
    assert_reads(path, engine, RECORDS)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("default", [0, 5, 20_000])
def test_tables_follow_the_default_one_in_byte_order(default, write, engine):
    records = some_records(default) + LOOKALIKE if default else []
    result = assert_reads(write(records, TABLES), engine, records + IN_ORDER)
    assert result.database.records == result.summary.items


def test_empty_tables_beside_a_large_default_one_are_no_records(write, engine):
    records = some_records(20_000) + LOOKALIKE
    assert_reads(write(records, {b"a": [], b"zz": []}), engine, records)


def test_a_default_table_with_duplicates(write, engine):
    path = write([])
    with PageFile(path / "data.mdb") as file:
        header = 24 if file.is_1_0 else 16
    # The binding cannot set the main database's flags, so set MDB_DUPSORT in both meta pages.
    for page in (0, PAGE):
        overwrite(path / "data.mdb", page + header + 24 + 48 + 4, struct.pack("=H", 4))
    assert_reads(write(DUPLICATES), engine, DUPLICATES)


def test_many_tables(write, engine):
    tables = {b"t%03d" % index: [(b"k", b"%d" % index)] for index in range(200)}
    assert_reads(write([], tables), engine, [rows[0] for rows in tables.values()])


def test_table_picks(write, engine):
    path = write(RECORDS, TABLES)
    assert_reads(path, engine, INTEGERS + TABLES[b"zebra"], table=["zebra", "entiers é", "zebra"])
    assert_reads(path, engine, RECORDS, table="")
    with pytest.raises(DatabaseError, match="no records"):
        run(path, engine=engine, table="empty")
    with pytest.raises(DatabaseError, match=r"no table 'nosuch'.*'Dups'"):
        run(path, engine=engine, table="nosuch")


def test_tables_in_the_library(write):
    with open_db(write([], TABLES)) as database:
        assert database.tables() == ["Dups", "empty", "entiers é", "fixed", "zebra"]
        assert list(database.cursor()) == IN_ORDER
        cursor = database.cursor("entiers é")
        cursor.seek(struct.pack("=Q", 3))
        assert list(cursor) == INTEGERS[2:]
        with pytest.raises(UsageError, match="each table has its own order"):
            database.cursor().seek(b"k")


def test_opening_a_large_database_does_not_scan_it(write, monkeypatch):
    records = some_records(60_000)
    path = write(records)
    with lmdb.open(str(path), map_size=1 << 30) as environment:
        for step in (3, 1000, 7):  # leaves long and short lists of free pages
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(records[::step])
    reads, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *request: reads.append(request) or pread(*request))
    with open_db(path) as database:
        assert (database.tables(), database.count()) == ([""], 60_000)
    assert len(reads) < 20


@pytest.mark.parametrize("size", [0, 100, PAGE + 50, 3 * PAGE, -PAGE, -10])
def test_truncation(size, write, engine):
    path = write([*RECORDS, (b"last", random.Random(0).randbytes(30_000))])
    size %= (path / "data.mdb").stat().st_size
    os.truncate(path / "data.mdb", size)
    before = snapshot(path)
    causes = ["truncated", f"offset {size}"] if size else ["damaged"]
    assert_refused(cli("run", path, "--engine", engine, "--passes", 1, cwd=path), 3, path, *causes)
    assert snapshot(path) == before


def test_a_healthy_file_that_ends_early_is_read_with_a_warning(write, engine):
    path = write(RECORDS)
    _, header = leaf_offsets(path)
    # As when the last pages were freed before they were ever written.
    last_page = (path / "data.mdb").stat().st_size // PAGE + 2
    for page in (0, PAGE):
        overwrite(path / "data.mdb", page + header + 120, struct.pack("=Q", last_page))
    assert warning_codes(run_json(path, "--engine", engine, "--passes", 1)) == ["short-file"]


@pytest.mark.parametrize("damage", ["zeros", "noise", "fewer keys"])
@pytest.mark.parametrize("count", [3000, 20_000])
def test_a_damaged_page(damage, count, write, engine):
    path = write(some_records(count))
    offsets, header = leaf_offsets(path)
    file, offset = path / "data.mdb", offsets[len(offsets) // 2]
    if damage == "fewer keys":
        (end,) = struct.unpack_from("=H", file.read_bytes(), offset + header - 4)
        overwrite(file, offset + header - 4, struct.pack("=H", end - 6))
    else:
        overwrite(
            file, offset, bytes(PAGE) if damage == "zeros" else random.Random(0).randbytes(PAGE)
        )
    assert_refused(cli("run", path, "--engine", engine, "--passes", 1), 3, path, "damaged")


@pytest.mark.parametrize("flags", ["--order shuffle", "--threads 2", "--read keys"])
def test_lost_keys_are_noticed_in_any_mode(flags, write, engine):
    path = write(RECORDS)
    offsets, header = leaf_offsets(path)
    (end,) = struct.unpack_from("=H", (path / "data.mdb").read_bytes(), offsets[3] + header - 4)
    overwrite(path / "data.mdb", offsets[3] + header - 4, struct.pack("=H", end - 6))
    assert_refused(cli("run", path, "--engine", engine, *flags.split()), 3, "found 2,997")


def test_a_wiped_key_is_called_damage_when_fetched(write, engine):
    path = write(RECORDS)
    file = path / "data.mdb"
    key_size_field = file.read_bytes().index(RECORDS[1][0]) - 2
    overwrite(file, key_size_field, bytes(2))
    with pytest.raises(DatabaseError, match=r"damaged \(.*MDB_BAD_VALSIZE"):
        run(path, engine=engine, order="shuffle", limit=2, shard="1/2")


def test_a_32_bit_file(tmp_path):
    (tmp_path / "data.mdb").write_bytes(struct.pack("=12xII", 0xBEEFC0DE, 1).ljust(2 * PAGE, b"\0"))
    assert_refused(cli("run", tmp_path), 3, tmp_path, "32-bit")


@pytest.mark.parametrize("order", ["sequential", "shuffle"])
@pytest.mark.fresh_workers
def test_duplicates_are_sought_without_touching_freed_memory(order, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", "debug")  # overwrites what is freed
    rows = sorted((b"class%d" % (n % 10), b"sample%04d" % n) for n in range(1010))
    path = write_lmdb(tmp_path / "db", [], {b"classes": (rows, {"dupsort": True})})
    assert run(path, engine="python", order=order, workers=2, passes=1).summary.items == 1010
    crcs = {
        run(path, engine=e, order=order, passes=1, checksum=True).summary.crc32 for e in ENGINES
    }
    assert len(crcs) == 1


def test_the_1_0_format_names_the_binding_that_it_needs(tmp_path):
    if lmdb_format(0):
        pytest.skip("this binding reads it")
    (tmp_path / "data.mdb").write_bytes(struct.pack("=24xII", 0xBEEFC0DE, 3).ljust(2 * PAGE, b"\0"))
    assert_refused(cli("run", tmp_path), 3, "1.0 format", "lmdb 3.0", lmdb.__version__)


def test_an_order_of_its_own_below_the_root_hides_no_record(engine, tmp_path):
    path = write_lmdb(tmp_path / "db", [(b"key%04d" % i, bytes(20)) for i in range(1000)])
    content = (path / "data.mdb").read_bytes()
    # As a comparator that ignores case would have placed them. No leaf starts with one.
    keys = [b"key%04d" % i for i in range(5, 1000, 10) if content.count(b"key%04d" % i) == 1]
    for key in keys:
        content = content.replace(key, key.upper())
    (path / "data.mdb").write_bytes(content)
    assert run(path, engine=engine, prefix="KEY", passes=1).summary.items == len(keys) > 90
    with open_db(path) as database, pytest.raises(DatabaseError, match="order of their own"):
        database.get_many([keys[50].upper()])


@pytest.mark.parametrize("key", [b"%08d", b"%d", b"image-%09d"])
def test_empty_tables_beside_a_large_main_one_are_no_records(key, tmp_path):
    records = [(key % i, bytes(500)) for i in range(5000)]
    path = write_lmdb(tmp_path / "db", records, tables={b"db1": [], b"meta": [], b"_index": []})
    result = run(path, engine="python", read="keys", passes=1)
    assert (result.database.records, result.summary.items) == (5000, 5000)


def test_a_write_that_falls_short_names_its_cause(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_001, 3_000_001))

    flags = ["--type", "lmdb", "--records", 100, "--value-size", "100kB"]
    assert_refused(cli("generate", tmp_path / "db", *flags, preexec_fn=limit_files), 3, "too large")


@pytest.mark.parametrize("others", [{}, {b"meta": []}])
def test_an_empty_table_among_numbered_keys_is_no_record(others, engine, tmp_path):
    records = [(b"%08d" % i, bytes(500)) for i in range(5000)]
    path = write_lmdb(tmp_path / "db", records, tables={b"00002500x": [], **others})
    for options in [{}, {"order": "shuffle"}, {"workers": 2}]:
        result = run(path, engine=engine, passes=2, **options)
        assert (result.database.records, result.summary.items) == (5000, 10_000)
    with pytest.raises(DatabaseError, match="empty named database '00002500x"):
        run(path, engine="python", read="keys", passes=1)
    assert run(path, engine="native", read="keys", passes=1).summary.items == 5000
