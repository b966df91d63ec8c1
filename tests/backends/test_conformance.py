"""What every backend must do, on every engine that it has."""

import random

import pytest

from dbthroughput import DatabaseError, UsageError, open_db, run
from dbthroughput.backends.registry import lookup, registrations
from support.databases import ENGINES, WRITERS, crc_of, snapshot, some_records, write_zip

ALL_WRITERS = {**WRITERS, "zip": write_zip}
ORDERED = {"leveldb", "lmdb"}
RECORDS = some_records()

every_backend = pytest.mark.parametrize("kind", ALL_WRITERS)
every_engine = pytest.mark.parametrize(
    ("kind", "engine"), [*((k, e) for k in WRITERS for e in ENGINES), ("zip", "python")]
)


@pytest.fixture
def write(kind, tmp_path, installed_example, add_site):
    add_site(installed_example)
    return lambda records=RECORDS: ALL_WRITERS[kind](tmp_path / "db", records)


def test_every_built_in_backend_is_covered():
    assert {each.name for each in registrations() if each.built_in} == set(WRITERS)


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
    records.sort()
    path = write(records)
    before = snapshot(path.parent)
    result = run(path, engine=engine, passes=3, checksum=True)
    assert (result.database.type, result.workload.engine) == (kind, engine)
    assert result.summary.crc32 == crc_of(records * 3)
    assert (result.summary.items, result.summary.wraps) == (3 * len(records), 3)
    assert snapshot(path.parent) == before


@every_engine
def test_a_record_larger_than_the_buffer_is_read_whole(engine, write):
    records = [(b"a", b"small"), (b"b", bytes(range(251)) * 360_000), (b"c", b"small")]
    assert run(write(records), engine=engine, passes=1, checksum=True).summary.crc32 == crc_of(
        records
    )


@every_engine
def test_batches_and_wraparound_count_exactly(engine, write):
    result = run(write(), engine=engine, report_interval=777, repeat=9)
    assert [(each.items, each.bytes) for each in result.runs[0].intervals] == [(777, 777 * 111)] * 9
    assert result.summary.wraps == 777 * 9 // 500


@every_engine
def test_no_records_is_an_error(kind, engine, write):
    with pytest.raises(DatabaseError, match="no records"):
        run(write([]), type=kind, engine=engine)


def test_what_a_backend_writes_reads_back(kind, tmp_path):
    records = some_records(6000, 4000)  # several batches, and more than LMDB's first map
    lookup(kind).load().write(tmp_path / "db", iter(records))
    with open_db(tmp_path / "db") as database:
        assert list(database.cursor()) == records
