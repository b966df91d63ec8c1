"""Sleeps only ever take longer than asked, so each bound here holds on a busy machine too."""

import json

import pytest

from dbthroughput import run
from dbthroughput.measure.drivers import accelerator
from support.commands import cli
from support.databases import some_records, write_lmdb

USER_CODE = """
import time
def decode(value):
    return time.sleep(0.02) or 0
def slow(path):
    return ([decode(b"")] for _ in range(10))
def quick(path):
    for _ in range(10):
        with open("times", "a") as file:
            print(time.monotonic(), file=file)
        yield ["a"]
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(USER_CODE)
    write_lmdb(tmp_path / "db", some_records(10))


def test_the_timetable_counts_every_wait_but_the_first_and_no_pause(monkeypatch):
    clock = iter([100, 105, 140, 1000, 1003])
    monkeypatch.setattr(accelerator.time, "monotonic_ns", lambda: next(clock))
    device = accelerator.Accelerator(10)
    assert [device.queue_batch() for _ in range(3)] == [(110, 0), (120, 0), (150, 20)]
    device.resume(elapsed=160, moment=None)
    assert device.queue_batch() == (173, 3)


@pytest.mark.parametrize(
    "options", [{"loader": "mine:slow"}, {"decode": "mine:decode", "batch_size": 1}], ids=str
)
def test_a_slow_supply_leaves_the_accelerator_waiting(options):
    total = run("db", step_time="5ms", passes=1, **options).summary
    assert (total.items, total.batches) == (10, 10)
    # Ten steps of 5 ms, and nine waits of at least 15 ms.
    assert 0.05 / total.seconds <= total.utilisation <= 50 / (50 + 135)


def test_a_quick_loader_runs_only_a_little_ahead(tmp_path):
    total = run("db", loader="mine:quick", step_time="50ms", passes=1).summary
    times = list(map(float, (tmp_path / "times").read_text().split()))
    assert times[-1] - times[0] >= 0.05 * (9 - accelerator.BATCHES_AHEAD)
    assert (total.items, total.seconds >= 0.5) == (10, True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"threads": 2},
        {"threads": 3, "shared_cursor": True},
        {"cache": "cold"},
        {"latency": True},
    ],
    ids=str,
)
def test_a_worker_has_one_accelerator_that_takes_every_record(options, engine):
    result = run("db", step_time="20ms", batch_size=4, passes=2, engine=engine, **options)
    total = result.summary
    assert (total.items, total.bytes, result.workload.engine) == (20, 20 * 111, engine)
    assert total.batches >= 5
    assert total.seconds >= 0.02 * total.batches


def test_batches_that_are_only_queued_do_not_raise_the_rate():
    total = run("db", step_time="50ms", batch_size=5, duration="200ms", warmup="20ms").summary
    assert total.items_per_second <= 100


def test_the_gate():
    flags = ["run", "db", "--loader", "mine:slow", "--step-time", "5ms", "--passes", 1]
    failed = cli(*flags, "--min-utilisation", "90%", "--min-rate", 1, "--output", "r.xml")
    assert failed.returncode == 1
    assert "the accelerator would wait" in failed.stdout
    assert "Gate     failed: below 90% utilisation\n" in failed.stdout
    assert "is below --min-utilisation 90%" in failed.stderr
    assert cli(*flags, "--min-utilisation", "0.1%").returncode == 0


def test_a_single_step_shows_nothing_and_passes_no_gate():
    flags = ["--step-time", "1ms", "--passes", 1, "--min-utilisation", "1%", "--format", "json"]
    done = cli("run", "db", *flags)
    assert (done.returncode, json.loads(done.stdout)["summary"]["utilisation"]) == (1, None)


def test_a_sweep_shows_how_busy_each_case_is_and_explain_what_a_step_needs():
    flags = ["db", "--step-time", "10ms", "--batch-size", 2]
    assert cli("sweep", *flags, "--vary", "workers=1,2", "--runs", 1).stdout.count("% busy") == 2
    supply = json.loads(cli("explain", *flags, "--budget", "1s", "--format", "json").stdout)[
        "supply"
    ]
    assert (supply["needed"], supply["needed_by"]) == (200, "step-time")
