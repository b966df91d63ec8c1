import signal

import lmdb
import pytest

from dbthroughput import DatabaseError, open_db, run
from support.commands import (
    assert_refused,
    cli,
    drop_privileges,
    other_process,
    run_json,
    started,
    warning_codes,
)
from support.databases import crc_of, snapshot, some_records, write_lmdb, write_minidb

RECORDS = some_records(3000)


@pytest.fixture
def path(tmp_path):
    return write_lmdb(tmp_path / "db", RECORDS)


def test_only_lock_on_touches_the_lock_file_of_an_idle_database(path, engine):
    (path / "lock.mdb").unlink()
    before = snapshot(path)
    for lock in ("auto", "off"):
        assert warning_codes(run(path, engine=engine, lock=lock, passes=1)) == []
    assert snapshot(path) == before
    run(path, engine=engine, lock="on", passes=1)
    assert {file.name for file in path.iterdir()} == {"data.mdb", "lock.mdb"}
    assert snapshot(path)[path / "data.mdb"] == before[path / "data.mdb"]


@pytest.mark.parametrize(
    ("name", "lock", "locks"), [("", "auto", True), ("data.mdb", "auto", True), ("", "off", False)]
)
def test_an_owner_sees_our_reader_until_we_are_interrupted(name, lock, locks, path, engine):
    flags = ["--engine", engine, "--lock", lock, "--interval", "30ms", "--duration", "1m"]
    with lmdb.open(str(path)) as owner, started("run", path / name, *flags) as process:
        process.stdout.readline()
        assert ("no active readers" not in owner.readers()) == locks
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
        assert "in-use" in errors
        assert "no active readers" in owner.readers()


def test_a_busy_writer_does_not_disturb_the_snapshot(path, engine):
    rewrite = f"""
owner = lmdb.open({str(path)!r}, map_size=1 << 34, sync=False); print()
records = some_records(3000)
import time
while True:
    with owner.begin(write=True) as transaction:
        transaction.cursor().putmulti(random.sample(records, 20))
    time.sleep(0.002)
"""
    with other_process(rewrite):
        result = run(path, engine=engine, passes=30, checksum=True)
    assert result.summary.crc32 == crc_of(RECORDS * 30)


def test_without_access_to_the_lock_file_it_reads_and_warns(path):
    with lmdb.open(str(path)):
        (path / "lock.mdb").chmod(0o444)
        result = run_json(path, "--passes", 1, preexec_fn=drop_privileges)
    assert warning_codes(result) == ["in-use"]
    assert "without a lock" in result["warnings"][0]["message"]


def test_lock_on_without_write_access_says_what_to_do(path):
    (path / "lock.mdb").chmod(0o444)
    done = cli("run", path, "--lock", "on", preexec_fn=drop_privileges)
    assert_refused(done, 3, "write access", "--lock auto")


def test_open_db_beside_the_binding_is_refused_and_keeps_its_lock(path):
    with lmdb.open(str(path)):
        with pytest.raises(DatabaseError, match="already open in this process"):
            open_db(path)
        assert warning_codes(run(path, passes=1)) == ["in-use"]


def test_the_result_says_whether_it_took_the_lock(path, tmp_path):
    assert [run(path, lock=x, passes=1).database.locked for x in ("on", "auto")] == [True, False]
    assert run(write_minidb(tmp_path / "other", RECORDS), passes=1).database.locked is None


def test_full_reader_slots_suggest_what_works(engine, tmp_path):
    path = write_lmdb(tmp_path / "full", RECORDS, max_readers=2)
    with lmdb.open(str(path), max_readers=2) as owner, owner.begin(), owner.begin():
        assert_refused(cli("run", path, "--engine", engine), 3, "--lock off", "warning [in-use]")
        assert run(path, engine=engine, lock="off", passes=1).summary.items == 3000


def test_a_writer_that_we_could_not_lock_out_is_not_called_damage(path, engine):
    rewrite = f"""
owner = lmdb.open({str(path)!r}, map_size=1 << 34, sync=False); print()
while True:
    with owner.begin(write=True) as transaction:
        transaction.drop(owner.open_db(), delete=False)
        transaction.cursor().putmulti(some_records(random.randrange(2000, 3000), 90))
"""
    with other_process(rewrite):
        done = cli("run", path, "--engine", engine, "--lock", "off", "--duration", "1m")
    assert_refused(done, 3, "without a lock", "--lock on", "warning [in-use]")
    assert "damaged" not in done.stderr
