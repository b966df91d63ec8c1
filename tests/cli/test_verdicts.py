"""A comparison, a ranking and a gate rest on all of the data, under the conditions asked for."""

import json
import mmap
from contextlib import ExitStack

import pytest
from msgspec import structs
from msgspec.structs import replace

from dbthroughput.analysis import estimates
from dbthroughput.analysis.comparison import Terms, judge
from dbthroughput.analysis.verdicts import judged, with_gate
from dbthroughput.experiments import coverage
from dbthroughput.experiments.compare import _is_settled
from dbthroughput.measure.messages import Stretches
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.plan import make_plan
from dbthroughput.measure.runs import Executor
from dbthroughput.measure.shared_setup import Listener
from dbthroughput.training.messages import Trial
from dbthroughput.training.trials import Trials
from support.commands import cli
from support.databases import (
    ALL_WRITERS,
    gzipped,
    some_records,
    write_lmdb,
    write_parquet,
    write_parts,
    write_tar,
)
from support.results import around, result_of, run_at

USER_CODE = """
import itertools, time
def decode(value):
    return time.sleep(float(value)) or 0
def note(value):
    with open("seen", "ab") as file:
        file.write(value + b" ")
    return 0
def loader(path, late=0.0):
    for index in range(10):
        yield [time.sleep(0.005 + late * (index == 9)) or "a"]
def endless(path):
    return itertools.repeat(["a"])
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(USER_CODE)


@pytest.fixture
def _late_growth(tmp_path):
    """A short run from the first record sees no difference."""
    for name, late in [("before", b"0.0002"), ("after", b"0.01")]:
        write_lmdb(
            tmp_path / name, [(b"%05d" % i, late if i >= 2000 else b"0.0002") for i in range(2500)]
        )


def json_of(*words, status):
    done = cli(*words, "--format", "json")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


@pytest.mark.usefixtures("_late_growth")
def test_a_comparison_sees_what_lies_late_and_stops_once_it_is_settled():
    found = json_of("compare", "before", "after", "--decode", "mine:decode", status=1)
    assert (found["ratio"] < 0.6, len(found["samples"])) == (True, 10)
    assert (found["candidate"]["in_stretches"], found["candidate"]["workload"]["cache"]) == (
        True,
        "warm",
    )


@pytest.mark.usefixtures("_late_growth")
def test_a_ranking_and_a_gate_see_it_too(monkeypatch):
    flags = ["--decode", "mine:decode", "--duration", "200ms"]
    swept = json_of("sweep", "after", "before", *flags, "--runs", 2, status=0)
    assert (swept["fastest"], swept["ranking"][1]["ratio"] < 0.6) == ("before", True)
    plain = json_of("run", "after", *flags, status=0)
    assert (plain["in_stretches"], plain["summary"]["epoch_seconds"]) == (False, None)
    monkeypatch.setattr(coverage, "_LONGEST_PASS_SECONDS", 0)
    gated = json_of("run", "after", *flags, "--min-rate", 1000, status=1)
    assert (gated["verdict"], gated["in_stretches"]) == ("fail", True)


def test_a_gate_reads_on_to_the_end_of_a_short_pass():
    flags = ["--loader", "mine:loader", "--loader-arg", "late=0.1", "--duration", "15ms"]
    found = json_of("run", ".", *flags, "--min-rate", 80, status=1)
    assert found["summary"]["items"] == 10 * found["summary"]["wraps"] > 0


@pytest.mark.parametrize("kind", ["lmdb", "leveldb", "minidb", "tar"])
@pytest.mark.parametrize("workers", [1, 2])
def test_stretches_take_every_record_once_and_start_all_over(kind, workers, tmp_path):
    records = [(b"%05d" % i, b"%d" % i) for i in range(3000)]
    write_parts(tmp_path / "d", ALL_WRITERS[kind], [records[:1001], records[1001:]])
    plan = make_plan(make_workload("d", {"decode": "mine:note", "passes": 1, "workers": workers}))
    with Executor(Listener()) as executor:
        executor.measure(structs.replace(plan, stretches=Stretches(20)))
    seen = list(map(int, (tmp_path / "seen").read_text().split()))
    assert sorted(seen) == list(range(3000))
    assert {number // 1000 for number in seen[:400]} == {0, 1, 2}


def test_a_loader_is_compared_by_whole_passes():
    flags = ["--loader", "mine:loader", "--candidate-args", "--loader-arg late=0.2", "--pairs", 6]
    found = json_of("compare", ".", ".", *flags, status=1)
    assert {run["summary"]["items"] % 10 for run in found["candidate"]["runs"]} == {0}


def test_data_that_cannot_be_covered_gets_no_verdict(monkeypatch):
    monkeypatch.setattr(coverage, "_LONGEST_PASS_SECONDS", 0.05)
    monkeypatch.setattr(Trials.__init__, "__defaults__", (Trial(most_seconds=0.3),))
    flags = [".", "--loader", "mine:endless", "--duration", "20ms"]
    assert json_of("run", *flags, "--min-rate", 1, status=4)["verdict"] == "inconclusive"
    assert json_of("sweep", *flags, "--runs", 1, status=4)["fastest"] is None


def test_data_that_does_not_fit_is_compared_cold(tmp_path, monkeypatch):
    write_lmdb(tmp_path / "db", some_records())
    plans = [make_plan(make_workload("db", {"warmup": 1}))] * 2
    monkeypatch.setattr(coverage, "memory_bytes", lambda: 10_000)
    settled = coverage.with_cache_state(plans, [False, True])
    assert [(x.workload.cache, x.workload.warmup) for x in settled] == [("cold", 0), ("as-is", 1)]


@pytest.mark.parametrize(
    "command",
    ["run db", "run db --min-rate 1", "sweep db --runs 1", "compare db db --pairs 6"],
)
def test_a_run_that_was_not_cold_is_inconclusive(command, tmp_path):
    path = ALL_WRITERS["minidb"](tmp_path / "db", some_records())
    with ExitStack() as held:  # mapped pages resist eviction
        mapping = mmap.mmap(held.enter_context(path.open("rb")).fileno(), 0, prot=mmap.PROT_READ)
        held.enter_context(mapping).read()
        done = cli(*command.split(), "--cache", "cold", "--passes", 1, "--output", "r.xml")
    assert (done.returncode, "inconclusive: " in done.stderr) == (4, True), done.stderr
    assert "<failure" in (tmp_path / "r.xml").read_text()


@pytest.mark.parametrize(
    ("file_system", "fetched", "verdict"),
    [
        ("zfs", None, "inconclusive"),
        ("zfs", 10_000, "inconclusive"),
        ("zfs", 90_000, None),
        ("fuse.zfs", 10_000, "inconclusive"),
        ("overlay", 0, "inconclusive"),
    ],
)
def test_a_cold_run_must_show_that_storage_gave_its_bytes(file_system, fetched, verdict):
    total = {"cached_fraction": 0, "disk_bytes": fetched, "major_faults": 25}
    result = result_of([run_at(100, **total)], cache="cold")
    result = replace(result, machine={**result.machine, "file_system": file_system})
    assert judged(result).verdict == verdict


def test_a_slow_start_passes_no_gate_and_saved_starts_no_comparison():
    starting = result_of([run_at(100, wraps=0, first_batch_seconds=5)], order="shuffle")
    assert with_gate(starting, 1, None).verdict == "inconclusive"
    starts = result_of([run_at(rate, wraps=0) for rate in around(100)], order="sequential")
    found = judge(starts, starts, "unpaired", Terms(), "")
    assert (found.verdict, "--passes 1" in found.why_inconclusive) == ("inconclusive", True)


def test_the_interval_of_totals_is_students_for_small_differences():
    runs = [
        [estimates.Total(10_000 + x, 1) for x in side] for side in ([0] * 6, [1, 2, 3, 4, 5, 9])
    ]
    found = estimates.of_totals(*runs, are_paired=True)
    # The mean is 4, its standard error 1.1547, and t with 5 degrees of freedom 2.5706.
    assert [10_000 * (x - 1) for x in found] == pytest.approx([4, 1.032, 6.968], abs=0.01)


@pytest.mark.parametrize("order", ["sequential", "blocks"])
@pytest.mark.parametrize("kind", ["tar.gz", "parquet"])
def test_the_starts_of_many_stored_blocks_stand_for_them(kind, order, tmp_path, monkeypatch):
    monkeypatch.setattr(coverage, "_SHORT_PASS_SECONDS", 0)
    monkeypatch.setattr(coverage, "_LONGEST_PASS_SECONDS", 0)
    monkeypatch.setattr(coverage, "_LONG_STRETCH_SECONDS", 0.005)
    parts = [[(b"%03d" % i, pause) for i in range(64)] for pause in [b"0.001"] * 4 + [b"0.02"] * 4]
    write_parts(tmp_path / "d", gzipped(write_tar) if "gz" in kind else write_parquet, parts)
    flags = ["--decode", "mine:decode", "--duration", "60ms", "--order", order, "--min-rate", 500]
    found = json_of("run", "d", *flags, status=1)
    assert (found["in_stretches"], found["summary"]["wraps"]) == (True, 0)
    (only, *_) = sorted((tmp_path / "d").iterdir())
    assert json_of("run", only, *flags[:2], "--duration", "5ms", *flags[4:], status=4)


@pytest.mark.parametrize(("records", "is_settled"), [(3000, True), (4000, False)])
def test_a_pass_is_not_settled_before_the_data_was_seen_three_times(records, is_settled):
    runs = [run_at(x, wraps=0, selected_records=records) for x in around(10_000, 10)]
    side = result_of(runs, order="shuffle")
    found = judge(side, side, "alternating", Terms(), "")
    assert (found.verdict, _is_settled(found)) == ("pass", is_settled)
