"""A dataset of several parts reads as one database with all their records would."""

import json
import pickle
import resource
from functools import partial

import pytest

from dbthroughput import UsageError, compare, open_db, run
from support.commands import BIN, assert_refused, cli, run_json, warning_codes
from support.databases import (
    ALL_WRITERS,
    WRITERS,
    by_position,
    crc_of,
    flip_bit,
    snapshot,
    some_records,
    write_leveldb,
    write_lmdb,
    write_minidb,
    write_parts,
    write_zip,
)
from support.shelf import write_shelf
from support.tracing import joined, numbers, reads_in, trace
from support.wire import as_named_tensors

BACKENDS = {**ALL_WRITERS, "zip": write_zip, "shelf": write_shelf}
# Each part has the same keys, and each record a size of its own.
PARTS = [[(b"key-%05d" % n, bytes(20 * p + n + 1)) for n in range(20)] for p in range(4)]
every_engine = pytest.mark.parametrize(
    ("kind", "engine"), [*((k, "native") for k in WRITERS), *((k, "python") for k in BACKENDS)]
)


@pytest.fixture(autouse=True)
def _plugins(installed_example, add_site, shelf_plugin):
    add_site(installed_example)


def few_files(limit):
    return {"preexec_fn": partial(resource.setrlimit, resource.RLIMIT_NOFILE, (limit, limit))}


@every_engine
def test_every_backend_reads_its_parts_in_order_and_shuffles_them_all(kind, engine, tmp_path):
    parts = list(map(by_position if kind == "tfrecord" else as_named_tensors, PARTS))
    folder = write_parts(tmp_path / "d", BACKENDS[kind], parts)
    path, options = (f"{folder}/*", {"type": kind}) if kind == "files" else (folder, {})
    before, records = snapshot(folder), joined(parts)
    result = run(path, engine=engine, passes=2, checksum=True, **options)
    assert (result.database.parts, result.summary.crc32) == (4, crc_of(records * 2))
    total = run(path, engine=engine, passes=1, order="shuffle", threads=2, **options).summary
    assert (total.items, total.bytes) == (80, sum(len(k + v) for k, v in records))
    with open_db(path, **options) as database:
        assert list(database.cursor()) == records
        assert database.count() in (None, 80)
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 3},
        {"order": "shuffle", "cache": "cold", "passes": 2, "threads": 2},
        {"order": "zipf", "cache": "warm"},
        {"limit": 50, "shard": "1/3", "threads": 2},
        {"prefix": "key-0001", "exclude": "*[35]", "order": "random"},
    ],
    ids=str,
)
def test_any_workload_reads_what_it_would_of_one_database(options, kind, engine, tmp_path):
    parts = write_parts(tmp_path / "d", WRITERS[kind], PARTS)
    whole = write_minidb(tmp_path / "whole", joined(PARTS))
    assert trace(parts, engine=engine, **options) == trace(whole, **options)


def test_a_part_may_have_no_records_or_lack_a_table(tmp_path):
    folder = write_parts(tmp_path / "d", write_lmdb, [[], PARTS[0], []])
    write_lmdb(folder / "tables", [], {b"labels": PARTS[1]})
    assert trace(folder, order="sequential") == [numbers(PARTS[0] + PARTS[1])]
    assert trace(folder, table="labels", workers=2) == trace(folder / "tables", workers=2)
    assert_refused(cli("run", folder, "--table", "nosuch"), 3, "no table 'nosuch'", "'labels'")
    with open_db(folder) as database:
        assert (database.tables(), list(database.cursor("labels"))) == (["", "labels"], PARTS[1])
        with pytest.raises(UsageError, match="no key order"):
            database.cursor().seek(b"key")


def test_ranks_divide_the_parts(tmp_path):
    folder = write_parts(tmp_path / "d", write_lmdb, PARTS)
    flags = ["--order", "shuffle", "--passes", 1, "--report-interval", 1, "--format", "json"]
    done = cli("-n", 2, BIN / "dbthroughput", "run", "--mpi", folder, *flags, program="mpiexec")
    assert reads_in(json.loads(done.stdout)) == trace(folder, order="shuffle", workers=2)


def test_the_other_commands_take_parts(tmp_path):
    folder = write_parts(tmp_path / "d", write_lmdb, PARTS)
    found = compare(folder, f"{folder}/*[12]", pairs=6)
    assert (found.baseline.database.parts, found.candidate.database.parts) == (4, 2)
    done = cli("sweep", folder, f"{folder}/*0", "--runs", 1, "--passes", 1, "--template", "{parts}")
    assert done.stdout == "4\n1\n"
    assert "4 parts" in cli("explain", *folder.iterdir(), "--budget", "1s").stdout
    parts = json.loads(cli("inspect", folder, "--format", "json").stdout)["parts"]
    assert [(x["path"], x["records"]) for x in parts] == [
        (f"{folder}/part-{n}", 20) for n in range(4)
    ]


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("lmdb", "--order shuffle --workers 2"),
        ("lmdb", "--order shuffle --threads 3 --engine python --lock on"),
        ("minidb", "--threads 2 --cache cold"),
        ("leveldb", "--order shuffle"),
        ("rocksdb", "--workers 2"),
        ("zip", "--order shuffle --threads 2"),
    ],
)
def test_more_parts_than_can_be_open_are_all_read_with_a_warning(kind, flags, tmp_path):
    parts = [[(b"key-%05d" % n, bytes(2 * p + n + 1)) for n in range(2)] for p in range(70)]
    folder = write_parts(tmp_path / "d", BACKENDS[kind], parts)
    flags = [*flags.split(), "--passes", 2, "--report-interval", 1]
    result = run_json(folder, *flags, **few_files(64))
    assert sorted(joined(reads_in(result))) == sorted([*range(140)] * 2)
    assert "reopened-parts" in warning_codes(result)


def test_only_reopening_that_is_timed_is_warned_of(tmp_path):
    folder = write_parts(tmp_path / "d", write_lmdb, [some_records(2)] * 70)
    assert warning_codes(run_json(folder, "--limit", 4, "--passes", 2, **few_files(64))) == []
    soft = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (64, 1024))
    assert warning_codes(run_json(folder, "--passes", 1, preexec_fn=soft)) == []
    assert "140 records" in cli("inspect", folder, "--verify", **few_files(64)).stdout
    done = cli("convert", folder, tmp_path / "new", "--to-type", "lmdb", **few_files(64))
    assert "140 records in 70 parts" in done.stdout


@pytest.mark.parametrize(
    "flags", ["", "--order shuffle --threads 2", "--threads 2 --shared-cursor"]
)
def test_an_error_names_its_part(flags, engine, tmp_path):
    folder = write_parts(tmp_path / "d", write_leveldb, [some_records(3000)] * 3)
    flip_bit(next(folder.glob("part-1/*.ldb")), 150_050)
    flags = [*flags.split(), "--engine", engine, "--verify-checksums", "--passes", 1]
    assert_refused(cli("run", folder, *flags), 3, f"error: {folder}/part-1: ", "damaged")


@pytest.mark.parametrize(
    "command", ["run --passes 1", "run --order shuffle --threads 2", "inspect"]
)
def test_a_crash_names_its_part(command, tmp_path):
    folder = write_parts(tmp_path / "d", write_lmdb, [some_records(50, 20_000)] * 3)
    file = folder / "part-1/data.mdb"
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 8192 * 8192 - 8192])
    assert_refused(cli(*command.split(), folder), 3, f"error: {folder}/part-1: ", "SIGBUS")


@pytest.mark.parametrize("flags", ["", "--order shuffle --batch-size 9", "--engine native"])
def test_a_record_that_does_not_decode_names_its_part(flags, tmp_path):
    good = [(b"%d" % n, pickle.dumps(n)) for n in range(5)]
    folder = write_parts(tmp_path / "d", write_lmdb, [good, good, [*good, (b"x", b"?")], good])
    done = cli("run", folder, "--decode", "pickle", *flags.split())
    assert_refused(done, 3, f"error: {folder}/part-2: the record 'x'")
