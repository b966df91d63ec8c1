"""The logs of LevelDB and RocksDB: only a torn end is normal."""

import fcntl
import os
import resource
import shutil

import pytest
from rocksdict import Options, Rdict

from dbthroughput import DatabaseError, open_db, run
from dbthroughput.backends.support.log_format import Log
from support.commands import assert_refused, cli, warning_codes
from support.databases import overwrite, plyvel, some_records, write_leveldb

RECORDS = some_records(1000)


def copy_while_open(path, write, options=None):
    """As after a crash: a clean close would move the log's records into a table."""
    owner = Rdict(str(path.with_suffix(".live")), options or Options(raw_mode=True))
    kept = write(owner)
    owner.flush_wal(True)
    shutil.copytree(path.with_suffix(".live"), path)
    del kept
    owner.close()
    return path


def put_all(database, records=RECORDS):
    for key, value in records:
        database.put(key, value)


@pytest.fixture(params=["leveldb", "rocksdb"])
def log(request, tmp_path):
    if request.param == "leveldb":
        return next(write_leveldb(tmp_path / "db", RECORDS, compact=False).glob("*.log"))
    return next(copy_while_open(tmp_path / "db", put_all).glob("*.log"))


def start_of(record, log):
    records = Log(log.read_bytes(), "")
    return [0, *(records.end for _ in records)][record]


def read(path):
    with open_db(path) as database:
        return list(database.cursor()), [each.code for each in database.warnings]


@pytest.mark.parametrize("record", [0, 500, 990, 999])
@pytest.mark.parametrize("damage", ["length", "hole"])
def test_damage_before_sound_records_is_refused(damage, record, log):
    start = start_of(record, log)
    if damage == "hole":
        overwrite(log, start, bytes(100))
    else:
        overwrite(log, start + 5, b"\x10")
    with pytest.raises(DatabaseError, match=f"{log.name} is damaged at offset {start}"):
        read(log.parent)


def test_every_command_refuses_it(log, tmp_path):
    overwrite(log, start_of(990, log), bytes(500))
    for words in (
        ["run"],
        ["inspect", "--verify"],
        ["convert", tmp_path / "c", "--to-type", "lmdb"],
    ):
        assert_refused(cli(words[0], log.parent, *words[1:]), 3, log.name, "damaged")


@pytest.mark.parametrize("padding", [0, 40_000])
@pytest.mark.parametrize("written", [0, 3, 50])
def test_a_torn_end_is_read_up_to_the_last_whole_record(written, padding, log):
    end = start_of(900, log) + written
    os.truncate(log, end)
    os.truncate(log, end + padding)
    assert read(log.parent) == (RECORDS[:900], ["torn-log"] if written else [])


def test_a_reused_rocksdb_log_ends_in_older_records(tmp_path):
    def write(owner):
        for _ in range(4):
            put_all(owner)
            owner.flush()
        put_all(owner, [(key, b"new") for key, _ in RECORDS[:300]])

    options = Options(raw_mode=True)
    options.set_recycle_log_file_num(2)
    options.set_disable_auto_compactions(True)
    log = max(copy_while_open(tmp_path / "db", write, options).glob("*.log"))
    assert log.stat().st_size > 100_000
    assert read(log.parent) == ([(key, b"new") for key, _ in RECORDS[:300]] + RECORDS[300:], [])
    overwrite(log, 1000, bytes(100))
    with pytest.raises(DatabaseError, match="damaged at offset"):
        read(log.parent)


def test_a_missing_newest_leveldb_log_warns(tmp_path):
    """Closing while the old log's records go into a table leaves two live logs."""
    for attempt in range(50):
        path = tmp_path / str(attempt)
        owner = plyvel.DB(str(path), create_if_missing=True, write_buffer_size=16 << 20)
        while not list(path.glob("*.ldb")):
            owner.put(os.urandom(8), os.urandom(20_000))
        owner.close()
        if len(list(path.glob("*.log"))) == 2:
            break
    assert read(path)[1] == []
    max(path.glob("*.log")).unlink()
    assert read(path)[1] == ["missing-log"]


def test_a_missing_newest_rocksdb_log_warns(tmp_path):
    def write(owner):
        other = owner.create_column_family("other", Options(raw_mode=True))
        put_all(other)
        put_all(owner, RECORDS[:500])
        owner.flush()
        put_all(owner, RECORDS[500:])
        return other  # dropping it would flush it

    _, newest = sorted(copy_while_open(tmp_path / "db", write).glob("*.log"))
    assert read(newest.parent) == (RECORDS * 2, [])
    newest.unlink()
    assert read(newest.parent) == (RECORDS[:500] + RECORDS, ["missing-log"])


def test_a_hole_in_the_manifest_is_refused(log):
    manifest = max(log.parent.glob("MANIFEST-*"))
    overwrite(manifest, 0, bytes(16))
    with pytest.raises(DatabaseError, match="MANIFEST is damaged"):
        read(log.parent)


def test_no_room_for_the_copy_does_not_blame_the_database(log):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    done = cli("run", log.parent, preexec_fn=limit)
    assert_refused(done, 3, "temporary copy", "File too large", "TMPDIR")
    assert str(log.parent) not in done.stderr


def test_an_owner_that_uses_flock_is_seen(log):
    with (log.parent / "LOCK").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert warning_codes(run(log.parent, passes=1)) == ["in-use"]
