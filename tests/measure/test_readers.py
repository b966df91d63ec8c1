"""Whole runs with real workers, judged by the records that they read."""

import os
import re
import signal

import lmdb
import pytest

from dbthroughput import DatabaseError, run
from support.commands import (
    all_warning_codes,
    assert_refused,
    children_of,
    cli,
    is_running,
    run_json,
    started,
    without_warnings,
)
from support.databases import (
    WRITERS,
    crc_of,
    snapshot,
    some_records,
    write_lmdb,
    write_minidb,
    write_zip,
)
from support.tracing import joined, numbers, reads_in, sized_records, trace

RECORDS = sorted(sized_records())
ALL = numbers(RECORDS)


@pytest.fixture
def path(kind, tmp_path):
    return WRITERS[kind](tmp_path / "db", RECORDS)


@pytest.fixture
def one_path(tmp_path):
    return write_lmdb(tmp_path / "db", RECORDS)


def test_sequential_readers_get_contiguous_ranges(path, engine):
    before = snapshot(path)
    reads = trace(path, engine=engine, workers=2, threads=2, passes=2)
    assert reads == [ALL[start : start + 15] * 2 for start in range(0, 60, 15)]
    assert snapshot(path) == before


@pytest.mark.parametrize("order", ["shuffle", "random", "zipf"])
def test_the_seed_alone_decides_the_order(path, order):
    (native,) = trace(path, engine="native", order=order, seed=5)
    assert joined(trace(path, engine="python", order=order, seed=5, workers=2, threads=2)) == native
    assert trace(path, order=order, seed=6) != [native]
    assert (sorted(native) == sorted(ALL)) == (order == "shuffle")


def test_flags_select_in_order_and_the_command_repeats_them(tmp_path, engine):
    path = write_minidb(tmp_path / "db", sized_records())
    flags = ["--prefix", "label-", "--limit", 10, "--shard", "1/3", "--report-interval", 1]
    result = run_json(path, "--engine", engine, *flags, "--passes", 2)
    assert reads_in(result) == [[3, 9, 15] * 2]
    assert "--prefix label- --limit 10 --shard 1/3" in result["command"]
    assert result["runs"][0]["phases"].keys() == {"open", "first_record"}


@pytest.mark.parametrize("order", ["sequential", "shuffle"])
def test_keys_only(path, order, engine):
    total = run(path, engine=engine, read="keys", order=order, passes=1).summary
    assert (total.items, total.bytes) == (60, 60 * 9)


def test_the_checksum_follows_a_shuffled_order_after_a_warmup(one_path, engine):
    (order,) = trace(one_path, order="shuffle")
    result = run(one_path, engine=engine, order="shuffle", passes=1, checksum=True, warmup="5ms")
    assert result.summary.crc32 == crc_of(sized_records()[number] for number in order)
    assert list(result.runs[0].phases) == ["open", "first_record", "verify", "list_keys", "warmup"]


@pytest.mark.parametrize("order", ["sequential", "shuffle"])
def test_threads_that_share_a_cursor_read_each_record_once_a_pass(path, order, engine):
    options = {"engine": engine, "order": order, "workers": 2, "threads": 3, "shared_cursor": True}
    assert sorted(joined(trace(path, passes=20, **options))) == sorted(ALL * 20)
    total = run(path, passes=300, **options).summary
    assert (total.items, total.wraps) == (60 * 300, 300)


@pytest.mark.parametrize("order", ["sequential", "shuffle"])
@pytest.mark.parametrize("length", [{"passes": 3}, {"repeat": 2, "report_interval": 5}], ids=str)
def test_more_readers_than_records(order, length, one_path):
    result = run(one_path, limit=2, order=order, workers=3, threads=2, **length)
    each = length.get("passes", 10)
    assert sorted(reader.items for reader in result.runs[0].readers) == [0, 0, 0, 0, each, each]
    assert result.summary.wraps == each
    assert ("oversubscribed" in all_warning_codes(result)) == (len(os.sched_getaffinity(0)) < 6)


def test_a_warmup_does_not_rehearse_the_timed_order(plugin, minidb):
    plugin(
        "telling",
        """
        class Plugin(Backend):
            def open_cursor(self, table):
                return Cursor.over(lambda: [(b"%d" % n, b"v") for n in range(1000)])
            def getter(self, table):
                return lambda key: print(int(key)) or b"v"
        """,
    )
    flags = ["--order", "shuffle", "--warmup", "1us", "--report-interval", 1, "--repeat", 1]
    done = cli("run", minidb, "--type", "telling", *flags)
    keys = without_warnings(done.stderr).split()
    assert len(keys) > 2
    assert len(set(keys)) == len(keys)


def test_the_time_is_the_span_until_the_last_reader_ends(plugin, minidb):
    plugin(
        "uneven",
        """
        class Plugin(Backend):
            def open_cursor(self, table):
                return Cursor.over(lambda: [(b"quick", b"v"), (b"slow", b"v")])
            def records_from(self, table, key):
                time.sleep(0.2 * (key == b"slow"))
                yield key, b"v"
        """,
    )
    result = run(minidb, type="uneven", workers=2, passes=1)
    last_end = max(each.start + each.seconds for each in result.runs[0].intervals)
    assert result.summary.seconds == pytest.approx(last_end)
    assert result.summary.items_per_second == 2 / result.summary.seconds
    assert result.runs[0].readers[1].seconds >= 0.2
    assert result.summary.wait_seconds > 0.15


def test_text_shows_the_total_and_each_reader(one_path):
    done = cli(
        "run",
        one_path,
        "--workers",
        2,
        "--threads",
        2,
        "--interval",
        "20ms",
        "--repeat",
        3,
        "--latency",
    )
    labels = re.findall(r"^ +([\d.]+) +\S+ \w?s +[\d,]+ ", done.stdout, re.M)
    assert labels == ["1", "2", "3", "0.0", "0.1", "1.0", "1.1"]
    assert re.search(r"^Latency +p50 .*p999 .*max ", done.stdout, re.M)


@pytest.mark.parametrize("flags", ["--prefix nosuch", "--shard 60/100", "--limit 2 --shard 2/3"])
@pytest.mark.parametrize("more", ["", "--order shuffle --workers 2"])
def test_selecting_nothing(flags, more, path):
    assert_refused(cli("run", path, *flags.split(), *more.split()), 3, path, "no records", flags)


def test_what_a_backend_cannot_do_is_wrong_usage(plugin, installed_example, add_site, tmp_path):
    add_site(installed_example)
    path = write_zip(tmp_path / "db", RECORDS)
    plugin(
        "bare",
        "class Plugin(Backend):\n  def open_cursor(self, table): return Cursor.over(list)",
    )
    assert_refused(cli("run", path, "--type", "bare", "--order", "zipf"), 2, "--order zipf", "bare")
    assert_refused(cli("run", path, "--workers", 2), 2, "--workers 2", "zip")
    assert_refused(cli("run", path, "--readahead", "off"), 2, "--readahead", "zip")
    assert sorted(joined(trace(path, order="shuffle", workers=2))) == sorted(ALL)
    assert sorted(joined(trace(path, threads=2, shared_cursor=True, prefix="image"))) == ALL[:30]


@pytest.mark.parametrize(
    "readers", [{"workers": 3}, {"threads": 3}, {"threads": 3, "shared_cursor": True}], ids=str
)
def test_one_failing_reader_stops_all(readers, plugin, minidb):
    plugin(
        "failing",
        """
        class Plugin(Backend):
            def open_cursor(self, table):
                return Cursor.over(lambda: [(b"%d" % n, b"v") for n in range(3)])
            def getter(self, table):
                def get(key):
                    try:  # only the first reader to get here fails
                        os.mkdir(os.environ["TMPDIR"] + "/failed")
                    except FileExistsError:
                        return b"v"
                    raise OSError(5, "bad sector")
                return get
        """,
    )
    with pytest.raises(DatabaseError, match="bad sector"):
        run(minidb, type="failing", order="shuffle", duration="1h", **readers)


def test_a_killed_worker_ends_the_others_and_they_release_their_locks(tmp_path):
    path = write_lmdb(tmp_path / "db", some_records())
    flags = ["--workers", 3, "--duration", "10m", "--interval", "30ms"]
    with lmdb.open(str(path)) as owner, started("run", path, *flags) as process:
        process.stdout.readline()
        workers = children_of(process.pid)
        os.kill(workers[1], signal.SIGKILL)
        assert "SIGKILL" in process.communicate()[1]
        assert owner.reader_check() == 1
    assert process.returncode == 3
    assert not any(map(is_running, workers))


@pytest.mark.parametrize(
    "flags", ["--workers 2 --threads 2 --order shuffle", "--workers 2 --cache cold"]
)
def test_an_interrupt_reports_all_readers(flags, one_path):
    with started(
        "run", one_path, "--duration", "10m", "--interval", "30ms", *flags.split()
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors) == (130, False)
    assert "incomplete" in output
    assert re.search(r"^ +1\.0 .* [\d,]+$", output, re.M)
