import json
import os
import signal
import subprocess
from itertools import pairwise

import pytest
from msgspec.structs import replace

import dbthroughput
from dbthroughput.analysis.comparison import Terms
from dbthroughput.experiments.pairing import choose_pairing, judge_pairs, run_pairs
from dbthroughput.experiments.turns import obstacle_to_turns
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.plan import make_plan
from dbthroughput.measure.shared_setup import Listener, SharedSetup
from dbthroughput.system import page_cache
from support.commands import BIN, all_warning_codes, assert_refused, cli, started, wait_until
from support.databases import snapshot, some_records, write_lmdb, write_minidb
from support.results import around, result_of, save
from support.simulation import Pace, Simulation

# Writes a line for each record that it gives: its side, process and CPUs.
LOGGING = """
    class Plugin(Backend):
        known_options = {"side": BackendOption(default=""), "pause": BackendOption(default="0")}

        def open_cursor(self, table):
            return Cursor.over(self.scan)

        def scan(self):
            with open(f"{self.path}.log", "a", buffering=1) as log:
                while True:
                    time.sleep(float(self.options["pause"]))
                    print(self.options["side"], os.getpid(), *os.sched_getaffinity(0), file=log)
                    yield b"0", b"v"
"""
# The same, but it ends, and can be shuffled.
FETCHING = (
    LOGGING.replace("Cursor.over(self.scan)", "Cursor.over(lambda: [(b'0', b'v')] * 9)")
    + """
        def getter(self, table):
            records = self.scan()
            return lambda key: next(records)[1]
"""
)


def compare_json(*arguments, status=0, **settings):
    done = cli("compare", *arguments, "--format", "json", **settings)
    assert done.returncode in ((0, 1) if status is None else (status,)), done.stderr
    return json.loads(done.stdout)


def test_fresh_workers_take_turns_on_one_cpu_and_a_slow_candidate_fails(plugin, minidb):
    plugin("logging", FETCHING)
    shared = ["--type", "logging", "--option", "side=old", "--pairs", 6, "--warmup", "1ms"]
    shared += ["--order", "shuffle"]
    slower = ["--candidate-args", "--option side=new --option pause=0.003"]
    comparison = compare_json(minidb, minidb, *shared, *slower, "--cache", "warm", status=1)
    assert (comparison["method"], comparison["verdict"]) == ("turns", "regression")
    # The candidate sleeps 3 ms for each record.
    assert comparison["candidate"]["summary"]["items_per_second"] < 1 / 0.003
    assert [len(sample["rounds"]) for sample in comparison["samples"]] == [20] * 6

    lines = [line.split() for line in minidb.with_suffix(".log").read_text().splitlines()]
    pinned = [(side, pid, cpus[0]) for side, pid, *cpus in lines if len(cpus) == 1]
    workers = list(dict.fromkeys(pinned))
    if len(os.sched_getaffinity(0)) > 1:
        assert len({pid for _, pid, _ in workers}) == len(workers) == 12
        for one, other in zip(workers[::2], workers[1::2], strict=True):
            assert ({one[0], other[0]}, one[2]) == ({"old", "new"}, other[2])
    changes = sum(one != other for one, other in pairwise(pinned))
    assert changes >= 6 * 20


def test_whole_runs_alternate_and_the_command_repeats_them(tmp_path):
    write_lmdb(tmp_path / "it's", some_records())
    before = snapshot(tmp_path)
    flags = ["--order", "shuffle", "--baseline-args", "--prefix 'key0' --threads 2", "--pairs", 6]
    first = compare_json("it's", "it's", *flags, "--tolerance", "7%", cwd=tmp_path, status=None)
    assert first["method"] == "alternating"
    assert first["why_not_turns"] == "a side has several readers"
    assert [each["name"] for each in first["differences"]] == ["--prefix", "--threads"]
    assert ["list_keys" in run["phases"] for run in first["baseline"]["runs"]] == [1, 0, 0, 0, 0, 0]
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {first['command']}"], text=True)
    assert words.splitlines()[2:] == [
        *["it's", "it's", "--type", "lmdb", "--order", "shuffle", "--cache", "warm"],
        *["--baseline-args", "--prefix key0 --threads 2", "--candidate-args", "--threads 1"],
        *["--pairs", "6", "--tolerance", "7%"],
    ]
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("slower", "ratio", "verdict"), [(1.25, 0.8, "regression"), (1, 1, "pass")]
)
def test_pairs_of_known_runs_give_their_ratio(slower, ratio, verdict, minidb):
    simulation = Simulation(lambda plan: Pace([0.01 * (slower if plan.workload.label else 1)] * 9))
    options = {"cache": "cold", "passes": 1}
    sides = [make_plan(make_workload(minidb, options | own)) for own in ({}, {"label": "new"})]
    pairing = choose_pairing(sides, simulation)
    found = judge_pairs(pairing, list(run_pairs(pairing, 6)), Terms(), "")
    assert (found.method, found.verdict, found.ratio) == (
        "alternating",
        verdict,
        pytest.approx(ratio),
    )
    assert [round(each.baseline) for each in found.samples] == [100] * 6
    assert [round(each.ratio, 6) for each in found.samples] == [ratio] * 6


@pytest.mark.parametrize(
    ("rate", "words"), [(1.53, "65.4 times slower"), (80, "20.0% slower"), (300, "3 times as fast")]
)
def test_a_ratio_in_plain_words(rate, words, tmp_path):
    files = [save(tmp_path / f"{x}.json", result_of(around(x))) for x in (100, rate)]
    assert f"the candidate measured {words}," in cli("compare", *files).stdout


def obstacle(path, **options):
    plans = [make_plan(make_workload(path, each)) for each in ({}, options)]
    with SharedSetup(Listener()) as series:
        return obstacle_to_turns(plans, series)


def test_turns_need_a_cached_database_and_a_batch_that_fits(plugin, tmp_path):
    plugin("logging", LOGGING)
    path = write_minidb(tmp_path / "db", some_records(600, 100_000))
    assert obstacle(path) is None
    assert "cold" in obstacle(path, cache="cold")
    assert "one batch takes" in obstacle(path, type="logging", option={"pause": "0.02"})
    page_cache.evict([path])
    if page_cache.cached_fraction([path]):
        pytest.skip("this file system cannot evict")
    assert "% cached" in obstacle(path, readahead="off")
    assert obstacle(path, cache="warm") is None


def test_an_interrupt_keeps_the_finished_pairs_without_a_verdict(plugin, minidb):
    plugin("logging", FETCHING)
    log = minidb.with_suffix(".log")
    flags = [
        "--type",
        "logging",
        "--option",
        "pause=0.001",
        "--order",
        "shuffle",
        "--format",
        "json",
    ]
    with started("compare", minidb, minidb, *flags) as process:
        # Two workers try the sides out, and two make the first pair.
        wait_until(
            lambda: (
                log.exists()
                and len({*(x.split()[0] for x in log.read_text().split("\n")[:-1])}) > 4
            )
        )
        process.send_signal(signal.SIGTERM)
        comparison = json.loads(process.communicate()[0])
    assert process.returncode == 143
    assert (comparison["complete"], comparison["verdict"]) == (False, "inconclusive")
    assert 1 <= len(comparison["samples"]) < 20


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        (["--pairs", "5"], "--pairs: 5 is not between 6"),
        (["--tolerance", "5"], "such as 5%"),
        (["--tolerance", "100%"], "--tolerance"),
        (["--duration", "1s"], "compare sets its own run length"),
        (["--candidate-args", "--runs 3"], "compare sets its own run length"),
        (["--checksum"], "belongs to run alone"),
        (["--baseline-args", "--profile p.html"], "belongs to run alone"),
        (["--baseline-args", "--order 'shuffle"], "--baseline-args: a quotation is not closed"),
        (["--candidate-args", "--workers none"], "--candidate-args: --workers"),
        (["--candidate-args", "--format json"], "--format is not a workload option"),
        (["--candidate-args", "other.lmdb"], "'other.lmdb' is not an option"),
        (["--candidate-args", "--lock on"], "does not apply to minidb"),
        (["--output", "db"], "part of the database"),
        (["--template", "{nope}"], "no field {nope}"),
    ],
    ids=str,
)
def test_wrong_usage(flags, fragment, minidb, tmp_path):
    assert_refused(cli("compare", minidb, minidb, *flags, cwd=tmp_path), 2, fragment)


def test_a_damaged_side_is_named(minidb, tmp_path):
    (tmp_path / "cut").write_bytes(minidb.read_bytes()[:-1])
    assert_refused(cli("compare", minidb, tmp_path / "cut"), 3, tmp_path / "cut", "truncated")


class TestSavedResults:
    @pytest.fixture
    def files(self, tmp_path):
        def write(candidate):
            old = save(tmp_path / "old.json", result_of(around(100)))
            return old, save(tmp_path / "new.json", candidate)

        return write

    @pytest.mark.parametrize(
        ("rates", "flags", "verdict", "status"),
        [
            (around(99), ["--strict"], "pass", 0),
            (around(90), [], "regression", 1),
            (around(90), ["--tolerance", "0.2"], "pass", 0),
            (around(95), [], "inconclusive", 0),
            (around(95), ["--strict"], "inconclusive", 4),
        ],
    )
    def test_statuses(self, rates, flags, verdict, status, files):
        comparison = compare_json(*files(result_of(rates)), *flags, status=status)
        assert (comparison["method"], comparison["verdict"]) == ("unpaired", verdict)
        assert comparison["ratio"] == pytest.approx(rates[2] / 100)
        assert [each["candidate"] for each in comparison["samples"][5:]] == pytest.approx(rates)
        assert all_warning_codes(comparison) == ["unpaired"]

    def test_too_few_runs_show_the_ratio_and_how_to_record_more(self, files):
        done = cli("compare", *files(result_of([50] * 4)))
        assert (done.returncode, done.stdout.split(":")[0]) == (0, "inconclusive")
        assert "0.500" in done.stdout
        assert "--runs 10" in done.stdout

    def test_path_interpreter_seed_and_length_are_no_difference(self, files):
        other = result_of(around(100, 7), path="b", python="p", seed=1, repeat=None, passes=2)
        comparison = dbthroughput.compare(
            *files(replace(other, machine=other.machine | {"cpu": "X"}))
        )
        assert [(each.name, each.candidate) for each in comparison.differences] == [("cpu", "X")]
        assert comparison.verdict == "pass"

    def test_different_workloads_need_force(self, files):
        paths = files(result_of(around(100), engine="python"))
        assert_refused(cli("compare", *paths), 2, "--engine is native against python", "--force")
        assert "workload: --engine" in cli("compare", *paths, "--force").stdout

    def test_what_is_never_comparable(self, files, minidb):
        sound = result_of(around(100))
        profiled = result_of(around(100), profile="p.html")
        assert_refused(cli("compare", *files(profiled), "--force"), 2, "profiled")
        assert_refused(cli("compare", *files(replace(sound, complete=False))), 2, "incomplete")
        old, new = files(sound)
        assert_refused(cli("compare", old, minidb), 2, "two of a kind")
        assert_refused(cli("compare", old, new, "--workers", 2), 2, "--workers does not apply")
        assert_refused(cli("compare", old, new, "--output", old), 2, "part of the input")
        assert_refused(cli("compare", old, new.with_name("missing")), 3, "no such file")
        new.write_text(new.read_text()[:999])
        assert_refused(cli("compare", old, new), 3, new, "not valid JSON")

    def test_recorded_runs_can_come_through_a_pipe(self, minidb, tmp_path):
        cli("run", minidb, "--runs", 5, "--passes", 1, "--output", tmp_path / "r.json")
        command = f"{BIN}/dbthroughput compare <(cat r.json) r.json --template '{{ratio:.2f}}'"
        assert subprocess.check_output(["bash", "-c", command], cwd=tmp_path) == b"\n1.00\n"
