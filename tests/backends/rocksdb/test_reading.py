import os
import sys
from contextlib import closing
from functools import partial
from resource import RLIMIT_AS, setrlimit

import pytest
from rocksdict import Options, PlainTableFactoryOptions, Rdict, SliceTransform

from dbthroughput import DatabaseError, open_db, run
from support.commands import assert_refused, cli, drop_privileges, other_process, warning_codes
from support.databases import crc_of, flip_bit, snapshot, some_records, write_leveldb, write_rocksdb


def test_column_families_are_tables_with_the_default_first(tmp_path):
    tables = {"b": some_records(2), "a": some_records(3), "empty": []}
    path = write_rocksdb(tmp_path / "db", some_records(4), tables)
    with open_db(path) as database:
        assert database.tables() == ["", "a", "b", "empty"]
    total = run(path, passes=1, checksum=True).summary
    assert total.crc32 == crc_of(some_records(4) + tables["a"] + tables["b"])
    assert run(path, passes=1, table=["default", "b"], order="shuffle").summary.items == 6


def test_rocksdicts_own_mode_is_read_raw_and_still_opens_for_its_owner(tmp_path):
    owner = Rdict(str(tmp_path / "db"))
    owner["key"] = {"a": 1}
    owner.close()
    before = snapshot(tmp_path)
    with open_db(tmp_path / "db") as database:
        ((key, value),) = database.cursor()
    assert (key, type(value)) == (b"\x02key", bytes)
    assert snapshot(tmp_path) == before


def test_a_prefix_extractor_does_not_end_a_range_early(tmp_path):
    options = Options(raw_mode=True)
    options.set_prefix_extractor(SliceTransform.create_fixed_prefix(10))
    path = write_rocksdb(tmp_path / "db", some_records(), options=options)
    assert run(path, threads=3, passes=1).summary.items == 500


def test_plain_tables_are_refused_by_name(tmp_path):
    options = Options(raw_mode=True)
    options.set_prefix_extractor(SliceTransform.create_fixed_prefix(10))
    options.set_plain_table_factory(PlainTableFactoryOptions())
    path = write_rocksdb(tmp_path / "db", some_records(), options=options)
    with pytest.raises(DatabaseError, match="plain tables cannot be read in order"):
        run(path, passes=1)


def test_a_custom_comparator_is_refused_by_name(tmp_path):
    # rocksdict cannot make one, but RocksDB reads LevelDB's files.
    order = {"comparator": lambda a, b: (a < b) - (a > b), "comparator_name": b"Backwards"}
    path = write_leveldb(tmp_path / "db", some_records(), compact=False, **order)
    (path / "IDENTITY").write_text("a mark of RocksDB")
    with pytest.raises(DatabaseError, match=r"code of its own.*Backwards"):
        run(path, type="rocksdb", passes=1)


@pytest.mark.parametrize("options", [{}, {"read": "keys"}, {"order": "shuffle"}], ids=str)
@pytest.mark.parametrize("offset", [50, 300_050])
def test_a_damaged_table_is_an_error_and_not_the_end(options, offset, tmp_path):
    path = write_rocksdb(tmp_path / "db", some_records(5000))
    flip_bit(next(path.glob("*.sst")), offset)
    with pytest.raises(DatabaseError, match="damaged"):
        run(path, passes=1, **options)


def test_a_missing_table_is_named_and_a_failed_open_writes_nothing(tmp_path):
    path = write_rocksdb(tmp_path / "db", some_records())
    (table := next(path.glob("*.sst"))).unlink()
    before = snapshot(tmp_path)
    assert_refused(cli("run", path), 3, table)
    assert snapshot(tmp_path) == before


def test_a_cut_manifest_or_lost_options_never_lose_records_silently(tmp_path):
    path = write_rocksdb(tmp_path / "db", some_records(5), {"other": some_records(7)})
    for file in path.glob("OPTIONS-*"):
        file.write_text("damaged")
    result = run(path, passes=1)
    assert (result.summary.items, warning_codes(result)) == (12, ["default-options"])
    (manifest,) = path.glob("MANIFEST-*")
    manifest.write_bytes(manifest.read_bytes()[:-40])
    result = run(path, passes=1)
    assert (result.summary.items, warning_codes(result)[-1]) == (5, "unlisted-tables")


def test_a_live_database_is_read_with_its_log_and_damage_in_that_shows(tmp_path):
    path = tmp_path / "db"
    code = (
        f"owner = rocksdict.Rdict({str(path)!r}, rocksdict.Options(raw_mode=True))\n"
        "for key, value in some_records(2000): owner[key] = value\n"
        "owner.flush_wal(True); print()"
    )
    with other_process(code):
        result = run(path, passes=1)
    assert (result.summary.items, warning_codes(result)) == (2000, ["in-use"])
    flip_bit(next(path.glob("*.log")), 100_000)
    assert_refused(cli("run", path), 3, "damaged")


def test_options_cannot_lead_the_engine_to_write_elsewhere(tmp_path):
    options = Options(raw_mode=True)
    options.set_db_log_dir(str(tmp_path / "logs"))
    options.set_wal_dir(str(tmp_path / "wal"))
    path = write_rocksdb(tmp_path / "db", some_records(), options=options)
    for entry in tmp_path.rglob("*"):
        entry.chmod(0o555)
    before = snapshot(tmp_path)
    assert cli("run", path, "--passes", 1, preexec_fn=drop_privileges).returncode == 0
    assert warning_codes(run(path, passes=1)) == []
    assert snapshot(tmp_path) == before


def test_a_missing_extra_gives_the_command_that_installs_it(minidb, tmp_path):
    path = write_rocksdb(tmp_path / "rocks", some_records())
    (tmp_path / "rocksdict.py").write_text("raise ImportError('not installed')")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    advice = f"{sys.executable} -m pip install rocksdict"
    for arguments in (["run", path], ["convert", minidb, tmp_path / "new", "--to-type", "rocksdb"]):
        assert_refused(cli(*arguments, env=environment), 3, advice)
    assert advice in cli("backends", env=environment).stdout


@pytest.mark.parametrize(
    ("position", "columns", "options"),
    [
        (0, [b"", b"label"], {}),
        (300, [b"image", b"label"], {}),
        (300, [b"image", b"label"], {"order": "shuffle"}),
        (300, [b"", b"label"], {"checksum": True}),
    ],
)
def test_wide_columns_are_refused_by_name(position, columns, options, tmp_path):
    path = write_rocksdb(tmp_path / "db", some_records())
    with closing(Rdict(str(path), Options(raw_mode=True))) as owner:
        owner.put_entity(some_records()[position][0], columns, [b"x", b"1"])
    with pytest.raises(DatabaseError, match=r"wide columns .*'label'"):
        run(path, passes=1, **options)
    assert_refused(cli("convert", path, tmp_path / "copy", "--to-type", "lmdb"), 3, "wide columns")


def test_a_prefix_selects_the_same_under_rocksdicts_comparator(tmp_path):
    with closing(Rdict(str(tmp_path / "db"))) as owner:
        for number in range(2000):
            owner[number] = b"x"
    # A type tag, then the number's bytes: 1, and 256 to 511.
    assert run(tmp_path / "db", prefix="\3\1", passes=1).summary.items == 257


def test_saved_options_of_the_whole_database_hold(tmp_path):
    options = Options(raw_mode=True)
    options.set_use_direct_reads(True)
    path = write_rocksdb(tmp_path / "db", some_records(5000, 1000), options=options)
    result = run(path, cache="warm", passes=1)
    assert result.summary.disk_bytes > 4_000_000
    assert "direct-reads" in warning_codes(result)


def test_a_limit_on_memory_is_not_called_damage(tmp_path):
    path = write_rocksdb(tmp_path / "db", some_records())
    runs = [
        cli("run", path, "--passes", 1, preexec_fn=partial(setrlimit, RLIMIT_AS, (size, size)))
        for size in (60 << 20, 120 << 20, 300 << 20)
    ]
    assert (runs[0].returncode, runs[-1].returncode) == (3, 0)
    for done in runs:
        assert "damaged" not in done.stderr
        assert ("ulimit -v" in done.stderr) == bool(done.returncode)


def test_any_path_works_for_reading_writing_and_the_temporary_folder(minidb, tmp_path):
    (folder := tmp_path / "caf\udce9").mkdir()
    environment = {**os.environ, "TMPDIR": str(folder)}
    done = cli("convert", minidb, folder / "db", "--to-type", "rocksdb", env=environment)
    assert done.returncode == 0, done.stderr
    assert run(folder / "db", passes=1).summary.items == 500


@pytest.mark.parametrize(
    "options", [{"passes": 1}, {"duration": "50ms"}, {"order": "shuffle", "duration": "1ms"}]
)
def test_a_plain_run_refuses_wide_columns_behind_a_default_one(options, tmp_path):
    path = write_rocksdb(tmp_path / "db", some_records())
    with closing(Rdict(str(path), Options(raw_mode=True))) as owner:
        owner.put_entity(key := some_records()[300][0], [b"", b"image"], [b"x", bytes(9000)])
    with pytest.raises(DatabaseError, match="wide columns"):
        run(path, **options)
    with open_db(path) as database, pytest.raises(DatabaseError, match="wide columns"):
        database.get_many([key])
    assert run(path, limit=300, passes=1).summary.items == 300
