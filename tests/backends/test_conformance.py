"""What every backend must do, on every engine that it has."""

import random
from functools import partial

import pytest

from dbthroughput import DatabaseError, UsageError, open_db, run
from dbthroughput.backends.reader import DatabaseReader
from dbthroughput.backends.registry import lookup, registrations
from support.commands import cli
from support.databases import (
    ALL_WRITERS,
    NATIVE,
    WRITERS,
    by_position,
    crc_of,
    snapshot,
    some_records,
    write_zip,
)
from support.rows import ROW_WRITERS
from support.shelf import write_shelf
from support.wire import as_named_tensors

BACKENDS = {**ALL_WRITERS, "zip": write_zip, "shelf": write_shelf}
ORDERED = {"files", "leveldb", "lmdb", "rocksdb", "shelf"}
# A protodb holds only tensors, and a TFRecord's keys are positions.
RECORDS = as_named_tensors(by_position(some_records()))

every_backend = pytest.mark.parametrize("kind", BACKENDS)
every_engine = pytest.mark.parametrize(
    ("kind", "engine"), [*((k, "native") for k in NATIVE), *((k, "python") for k in BACKENDS)]
)


@pytest.fixture
def write(kind, tmp_path, installed_example, add_site, shelf_plugin):
    add_site(installed_example)
    return lambda records=RECORDS: BACKENDS[kind](tmp_path / "db", records)


def fitted(kind, records):
    return {"protodb": as_named_tensors, "tfrecord": by_position}.get(kind, list)(records)


@pytest.fixture(autouse=True)
def _files_are_never_detected(request, monkeypatch):
    if "kind" in request.fixturenames and request.getfixturevalue("kind") == "files":
        for function in (open_db, run):
            monkeypatch.setitem(globals(), function.__name__, partial(function, type="files"))


def test_every_built_in_backend_is_covered():
    of_rows = {"tokens", *(type_name for type_name, _ in ROW_WRITERS.values())}
    assert {each.name for each in registrations() if each.built_in} == {*ALL_WRITERS, *of_rows}


@every_backend
def test_stepping_starts_on_the_first_record_and_stops_after_the_last(write):
    with open_db(write()) as database, database.cursor() as cursor:
        for key, value in RECORDS:
            assert cursor.valid()
            assert (cursor.key(), cursor.value(), cursor.key()) == (key, value, key)
            cursor.next()
        assert not cursor.valid()
        for step in (cursor.key, cursor.value, cursor.next):
            with pytest.raises(UsageError, match="past the last record"):
                step()
        cursor.seek_to_first()
        assert cursor.key() == RECORDS[0][0]


@every_backend
def test_iterating_and_stepping_share_one_position(write):
    with open_db(write()) as database, database.cursor() as cursor:
        cursor.next()
        assert next(iter(cursor)) == RECORDS[1]
        assert cursor.key() == RECORDS[2][0]
        assert list(cursor) == RECORDS[2:]
        assert not cursor.valid()
        assert list(cursor) == []


@every_backend
def test_seek_works_where_there_is_an_order(kind, write):
    with open_db(write()) as database, database.cursor() as cursor:
        if kind not in ORDERED:
            with pytest.raises(UsageError, match="no key order"):
                cursor.seek(b"key")
            return
        for key, first in [(RECORDS[7][0], 7), (RECORDS[7][0] + b"!", 8), (b"", 0), (b"z", 500)]:
            cursor.seek(key)
            assert list(cursor) == RECORDS[first:]


@every_backend
def test_cursors_and_handles_are_independent(write):
    path = write()
    with open_db(path) as one:
        with open_db(path) as other:
            pairs = zip(one.cursor(), one.cursor(), other.cursor(), strict=True)
            assert list(pairs) == [(record,) * 3 for record in RECORDS]
        assert list(one.cursor()) == RECORDS


@every_backend
def test_get_many_gives_values_in_the_order_asked(write):
    absent = [b"", b"key", b"z" * 5000, b"../db", b"\0"]
    keys = [RECORDS[9][0], *absent, RECORDS[2][0], RECORDS[9][0]]
    with open_db(write()) as database:
        assert database.get_many(iter(keys), table="") == list(map(dict(RECORDS).get, keys))
        assert database.get_many([], table="", part=0) == []
    with pytest.raises(UsageError, match="closed"):
        database.get_many(keys)


@every_backend
def test_a_cursor_keeps_its_database_open(write):
    records = iter(open_db(write()).cursor())
    assert list(records) == RECORDS


@every_backend
def test_use_after_close_is_an_error_and_not_the_end(write):
    with open_db(write()) as database:
        cursor = database.cursor()
        records = iter(cursor)
        next(records)
    for use in (cursor.valid, cursor.seek_to_first, records.__next__, database.cursor):
        with pytest.raises(UsageError, match="closed"):
            use()


@every_engine
def test_every_byte_of_every_size_is_read_and_nothing_is_written(kind, engine, write):
    source = random.Random(0)
    sizes = [*range(1, 300), 1023, 1024, 1025, 4095, 4096, 4097, 200_000]
    records = [((b"%04d" % size).ljust(size % 150, b"k"), source.randbytes(size)) for size in sizes]
    records = fitted(kind, sorted(records))
    path = write(records)
    before = snapshot(path.parent)
    result = run(path, engine=engine, passes=3, checksum=True)
    assert (result.database.type, result.workload.engine) == (kind, engine)
    assert result.summary.crc32 == crc_of(records * 3)
    assert (result.summary.items, result.summary.wraps) == (3 * len(records), 3)
    assert snapshot(path.parent) == before


@every_engine
def test_a_record_larger_than_the_buffer_is_read_whole(kind, engine, write):
    records = fitted(kind, [(b"a", b"small"), (b"b", bytes(range(251)) * 80_000), (b"c", b"small")])
    assert run(write(records), engine=engine, passes=1, checksum=True).summary.crc32 == crc_of(
        records
    )


@every_engine
def test_batches_and_wraparound_count_exactly(engine, write):
    result = run(write(), engine=engine, report_interval=777, repeat=9)
    size = 777 * len(b"".join(RECORDS[0]))
    assert [(each.items, each.bytes) for each in result.runs[0].intervals] == [(777, size)] * 9
    assert result.summary.wraps == 777 * 9 // 500


@every_engine
def test_no_records_is_an_error(kind, engine, write):
    with pytest.raises(DatabaseError, match="no records"):
        run(write([]), type=kind, engine=engine)


@pytest.mark.parametrize("kind", [kind for kind in BACKENDS if kind not in (*WRITERS, "zip")])
@pytest.mark.parametrize("order", ["sequential", "shuffle"])
@pytest.mark.parametrize("read", ["records", "keys"])
def test_parallel_readers_cover_a_selection(order, read, write):
    total = run(write(), prefix="000001", order=order, read=read, threads=3, passes=2).summary
    size = len(RECORDS[0][0]) + len(RECORDS[0][1]) * (read == "records")
    assert (total.items, total.bytes) == (200, 200 * size)


@pytest.mark.parametrize("kind", [*ALL_WRITERS, "arrow", "hdf5", "numpy", "zarr", "shelf"])
def test_what_a_backend_writes_reads_back(kind, shelf_plugin, tmp_path):
    records = fitted(
        kind, some_records(3000, 4000)
    )  # several batches, and more than LMDB's first map
    lookup(kind).writer().write(tmp_path / "db", [("", iter(records))])
    with open_db(tmp_path / "db") as database:
        assert list(database.cursor()) == records


@pytest.mark.parametrize("kind", [*ALL_WRITERS, "shelf"])
def test_an_open_database_has_the_documented_members(kind, write, tmp_path):
    with open_db(path := write()) as database:
        assert isinstance(database, DatabaseReader)
        assert (database.path, database.tables()[0], database.count() or 500) == (path, "", 500)
        assert (list(database.cursor()), database.warnings) == (RECORDS, [])
        assert not hasattr(database, "open_cursor")


def test_every_hook_of_a_plugin_takes_effect(shelf_plugin, tmp_path):
    path = write_shelf(tmp_path / "db", RECORDS, more=RECORDS[:7])
    (path / "README").write_text("no part of the data")
    result = run(path, table="more", passes=1, readahead="off", option={"mood": "anxious"})
    assert (result.summary.items, result.database.records) == (7, 507)
    assert result.database.size_bytes == sum(each.stat().st_size for each in path.glob("*.shelf"))
    assert result.machine["versions"]["shelf"] == "1.0"
    assert result.warnings[0].message == "Readahead is off."
    assert (
        cli("convert", path, tmp_path / "copy", "--to-type", "shelf", "--table", "more").returncode
        == 0
    )
    assert list(open_db(tmp_path / "copy").cursor()) == RECORDS[:7]


@pytest.mark.parametrize(("name", "records"), [("tar", [(b"own", b"way")]), ("archive", RECORDS)])
def test_a_plugin_gets_the_files_of_a_built_in_only_by_taking_its_name(
    name, records, plugin, tmp_path
):
    plugin(
        name,
        """
        class Plugin(Backend):
            detect = staticmethod(lambda path: path.suffix == ".tar")
            def open_cursor(self, table):
                return Cursor.over(lambda: [(b"own", b"way")])
        """,
    )
    with open_db(ALL_WRITERS["tar"](tmp_path / "db.tar", RECORDS)) as database:
        assert list(database.cursor()) == records
