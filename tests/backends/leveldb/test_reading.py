import os
import random
import shutil
import time

import pytest

from dbthroughput import DatabaseError, open_db, run
from dbthroughput.backends.leveldb.folder import parse_manifest
from dbthroughput.backends.support.log_format import Log, frame_record
from dbthroughput.backends.support.shadowing import read_manifest
from dbthroughput.backends.support.varints import encode_varint
from support.commands import assert_refused, cli, other_process, warning_codes
from support.databases import (
    crc_of,
    flip_bit,
    opened,
    overwrite,
    plyvel,
    snapshot,
    some_records,
    write_leveldb,
)

RECORDS = some_records(8000, 1000)


@pytest.fixture
def path(tmp_path):
    """Several tables."""
    path = write_leveldb(tmp_path / "db", RECORDS)
    assert len(tables_of(path)) >= 3
    return path


def tables_of(path):
    return sorted(
        path.glob("*.ldb"), key=lambda table: table.read_bytes()[:20].partition(b"key")[2]
    )


def assert_reads(path, engine, records):
    before = snapshot(path)
    result = run(path, engine=engine, passes=1, checksum=True)
    assert (result.summary.items, result.summary.crc32) == (len(records), crc_of(records))
    assert snapshot(path) == before
    return [code for code in warning_codes(result) if code != "checksum"]


def assert_unreadable(path, engine, *causes, flags=()):
    before = snapshot(path)
    done = cli("run", path, "--engine", engine, "--passes", 1, *flags)
    assert_refused(done, 3, path, *causes)
    assert "shadow" not in done.stderr.replace(str(path), "")
    assert snapshot(path) == before


def test_records_and_deletions_in_the_log_count(path, engine):
    database = plyvel.DB(str(path))
    database.delete(RECORDS[0][0])
    database.put(b"", b"")
    database.close()
    assert assert_reads(path, engine, [(b"", b""), *RECORDS[1:]]) == []


def test_a_log_larger_than_the_default_write_buffer(tmp_path, engine):
    records = some_records(20_000, 1000)
    path = write_leveldb(tmp_path / "db", records, compact=False, write_buffer_size=256 << 20)
    assert not tables_of(path)
    assert_reads(path, engine, records)


def test_old_table_names_and_a_zero_padded_manifest(path, engine):
    for table in tables_of(path):
        table.rename(table.with_suffix(".sst"))
    os.truncate(path / read_manifest(path)[0], 65536)
    assert_reads(path, engine, RECORDS)


def test_orphan_tables_are_not_written_through(path, engine):
    write_leveldb(path, [(b"z", b"in the log")], compact=False)
    first = parse_manifest(read_manifest(path)[1]).next_file_number
    for number in range(first, first + 12):
        (path / f"{number:06}.ldb").write_bytes(b"orphan")
    assert_reads(path, engine, [*RECORDS, (b"z", b"in the log")])


def owing_compaction(folder, tmp_path):
    """Eight overlapping tables in level 0, which LevelDB compacts as soon as it opens them."""
    folder.mkdir()
    edit = b"".join(map(encode_varint, [2, 20, 3, 21, 4, 10**6]))
    for number in range(1, 9):
        part = RECORDS[number - 1 :: 8]
        source = write_leveldb(tmp_path / f"part{number}", part)
        (table,) = source.glob("*.ldb")
        edit += b"".join(map(encode_varint, [7, 0, number, table.stat().st_size]))
        for sequence, (key, _) in ((1, part[0]), (len(part), part[-1])):
            edit += bytes([len(key) + 8]) + key + (sequence << 8 | 1).to_bytes(8, "little")
        table.rename(folder / f"{number:06}.ldb")
    (folder / "MANIFEST-000019").write_bytes(frame_record(edit, 0))
    (folder / "CURRENT").write_text("MANIFEST-000019\n")
    source = write_leveldb(tmp_path / "logged", [(b"z", b"in the log")], compact=False)
    shutil.copy(next(source.glob("*.log")), folder / "000020.log")
    return folder


@pytest.mark.parametrize("logged", [[], [(b"z", b"in the log")]], ids=["empty log", "log"])
def test_compaction_is_tried_and_gets_nowhere(logged, tmp_path, scratch, engine):
    path = owing_compaction(tmp_path / "db", tmp_path)
    if not logged:
        os.truncate(path / "000020.log", 0)
    with opened(path, engine):
        (shadow,) = scratch.iterdir()
        while "Compaction error" not in (log := (shadow / "LOG").read_text()):
            assert "Generated table" not in log
            time.sleep(0.01)
        written = [file for file in shadow.iterdir() if file.is_file() and not file.is_symlink()]
        assert sum(file.stat().st_size for file in written) < 20_000
        assert sum(file.is_symlink() for file in shadow.iterdir()) == 8
    assert_reads(path, engine, RECORDS + logged)


def test_a_database_that_another_process_holds_is_read_with_a_warning(path, engine):
    with other_process(f"owner = plyvel.DB({str(path)!r}); print()"):
        assert assert_reads(path, engine, RECORDS) == ["in-use"]


def test_an_owner_that_compacts_cannot_pull_tables_away(path):
    owner = plyvel.DB(str(path))
    originals = tables_of(path)
    with open_db(path) as database:
        for key, _ in RECORDS[::50]:
            owner.put(key, b"changed")
        owner.compact_range(start=b"", stop=b"z")
        assert not any(table.exists() for table in originals)
        assert list(database.cursor()) == RECORDS
    # Looking at the lock from inside its owner must not have released it.
    assert "in-use" in warning_codes(run(path, passes=1))
    owner.close()


def test_a_busy_writer_never_causes_a_short_read(path):
    rewrite = f"""
owner = plyvel.DB({str(path)!r}, write_buffer_size=256 << 10); print()
records = some_records(8000, 1000)
while True:
    owner.put(*random.choice(records))
"""
    with other_process(rewrite):
        for _ in range(10):
            with open_db(path) as database:
                assert crc_of(database.cursor()) == crc_of(RECORDS)


@pytest.mark.parametrize("which", [0, 1, -1])
def test_a_truncated_table(path, which, engine):
    table = tables_of(path)[which]
    os.truncate(table, 1000)
    assert_unreadable(path, engine, table.name, "truncated", "offset 1000")


@pytest.mark.parametrize("which", [0, 1, -1, "all"])
def test_a_damaged_table_is_never_taken_for_the_end_or_skipped(path, which, engine):
    for table in tables_of(path) if which == "all" else [tables_of(path)[which]]:
        overwrite(table, table.stat().st_size - 8, b"no magic")
    assert_unreadable(path, engine, "damaged")
    with open_db(path) as database, pytest.raises(DatabaseError, match="damaged"):
        list(database.cursor())


@pytest.mark.parametrize("flags", ["--order shuffle", "--workers 2", "--read keys", "--shard 1/3"])
@pytest.mark.parametrize("which", [1, -1])
def test_damage_is_not_skipped_in_any_mode(path, which, flags, engine):
    table = tables_of(path)[which]
    overwrite(table, table.stat().st_size - 8, b"no magic")
    assert_unreadable(path, engine, "damaged", flags=flags.split())


def test_shuffled_reads_verify_checksums(path, engine):
    flip_bit(tables_of(path)[1], 500)
    flags = ["--verify-checksums", "--order", "shuffle"]
    assert_unreadable(path, engine, "checksum mismatch", flags=flags)


def test_no_interval_is_reported_for_skipped_records(path, engine):
    table = tables_of(path)[1]
    overwrite(table, table.stat().st_size - 8, b"no magic")
    with pytest.raises(DatabaseError, match="near record"):
        run(path, engine=engine, report_interval=4500, repeat=1)


def test_a_flipped_bit_is_found_by_verify_checksums(path, engine):
    table = tables_of(path)[1]
    flip_bit(table, 500)
    unverified = run(path, engine=engine, passes=1)
    assert (unverified.summary.items, unverified.database.verified) == (len(RECORDS), False)
    for flag in ("--verify-checksums", "--checksum"):
        assert_unreadable(path, engine, "checksum mismatch", flags=[flag])


@pytest.mark.parametrize("count", [20, 2000])
@pytest.mark.parametrize("damage", ["bit", "zeros"])
def test_a_damaged_log(count, damage, tmp_path, engine):
    path = write_leveldb(tmp_path / "db", some_records(count), compact=False)
    (log,) = path.glob("*.log")
    if damage == "bit":
        flip_bit(log, 500)
    else:
        overwrite(log, 0, bytes(512))
    assert_unreadable(path, engine, "damaged")


def test_an_unknown_compression(tmp_path, engine):
    value = random.Random(0).randbytes(100)
    path = write_leveldb(tmp_path / "db", [(b"key", value)], compression=None)
    (table,) = tables_of(path)
    restart_array = 8
    overwrite(table, table.read_bytes().index(value) + len(value) + restart_array, b"\4")
    assert_unreadable(path, engine, "unknown compression")


def test_a_custom_comparator(tmp_path):
    order = {"comparator": lambda a, b: (a < b) - (a > b), "comparator_name": b"my.Reverse"}
    path = write_leveldb(tmp_path / "db", [(b"k", b"v")], compact=False, **order)
    assert_unreadable(path, "auto", "custom comparator my.Reverse")


@pytest.mark.parametrize("pattern", ["CURRENT", "MANIFEST-*", "*.ldb"])
def test_a_missing_file(path, pattern):
    file = next(path.glob(pattern))
    file.unlink()
    assert_unreadable(path, "auto", file.name)


def test_a_missing_log_is_a_warning(path):
    next(path.glob("*.log")).unlink()
    assert assert_reads(path, "native", RECORDS) == ["missing-log"]


def test_a_manifest_cut_between_edits_does_not_show_old_data(tmp_path):
    path = write_leveldb(tmp_path / "db", RECORDS, compact=False, write_buffer_size=1 << 20)
    name, content = read_manifest(path)
    log = Log(content, name)
    ends = [log.end for _ in log]
    os.truncate(path / name, ends[len(ends) // 2])
    assert_unreadable(path, "auto", name, "truncated")
