"""`--job`, on scripts that need no PyTorch."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from msgspec.structs import replace

import dbthroughput
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.plan import make_plan
from dbthroughput.measure.shared_setup import Listener
from dbthroughput.training.messages import Trial
from dbthroughput.training.trials import Trials
from support.commands import (
    assert_refused,
    cli,
    is_running,
    run_json,
    started,
    wait_until,
    warning_codes,
)
from support.databases import WRITERS, some_records
from support.jobs import FETCH, LOOP, PYTHON, write_loop, write_script
from support.noise import subject_to_noise

JOB = "--job", f"{PYTHON} train.py; echo saved by the shell >> $LOG", *FETCH
SHORT = "--interval", "50ms", "--repeat", 2
SCRIPT = """
    import atexit, os, signal, subprocess, time
    SIZE = 9; EPOCHS = 10**6
    def note(text):
        with open(os.environ["LOG"], "a") as file:
            print(text, file=file)
    def get_batch():
        for _ in range(20):
            yield [0] * SIZE
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    note(f"start {os.getpid()} {child.pid}")
    atexit.register(note, "saved at exit")
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: note("saved on a signal"))
    try:
        for epoch in range(EPOCHS):
            for batch in get_batch():
                note("step"), time.sleep(0.002)
    finally:
        note("saved in finally")
"""


@pytest.fixture
def log(tmp_path, tmp_path_factory, monkeypatch):
    """It lies in a library's cache, where a new file stays."""
    monkeypatch.setenv("TORCH_HOME", str(cache := tmp_path_factory.mktemp("cache")))
    write_script(tmp_path, SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOG", str(file := cache / "log"))

    def lines(word):
        return [line.split()[1:] for line in file.read_text().splitlines() if line.startswith(word)]

    yield lines
    if file.exists():
        assert not lines("saved")
        assert not [pid for pids in lines("start") for pid in pids if is_running(pid)]


def test_each_run_is_a_start_of_the_real_job_which_never_gets_to_save(log):
    done = cli("run", *JOB, "--passes", 2, "--runs", 2, "--format", "json")
    result, total = json.loads(done.stdout), json.loads(done.stdout)["summary"]
    assert (total["items"], len(log("start")), len(log("step")) >= 80) == (720, 2, True)
    assert (result["workload"]["step_time"], total["seconds"] >= 80 * 0.002) == (None, True)
    assert total["utilisation"] >= 1 - total["waiting"] - 1e-6
    assert 0 < total["ceiling"] <= 9 / 0.002
    assert result["job_loader"].endswith("train.py:7")
    assert done.stderr.count("It trains for a while, and then we end it") == 1


def test_without_a_length_it_runs_until_it_has_an_interval(tmp_path):
    write_loop(tmp_path, 10**6, step="time.sleep(0.03)")
    total = run_json("--job", f"{PYTHON} train.py", *FETCH, cwd=tmp_path)["summary"]
    assert total["low"] <= total["items_per_second"] <= total["high"]
    assert total["seconds"] >= 2.5


def test_a_trial_that_must_meet_the_stalls_of_another_runs_for_as_many_batches(
    tmp_path, monkeypatch
):
    write_loop(tmp_path, steps=10**9, fetch=0)
    monkeypatch.chdir(tmp_path)
    plan = make_plan(make_workload(None, {"job": f"{PYTHON} train.py", "fetch": FETCH[1]}))
    # Any few batches would settle it.
    trial = Trial(least_seconds=0.01, precision=10, batches=1000)
    with Trials(Listener()) as trials:
        log = trials.run(replace(plan, trial=trial))
    assert sum(each.items for each in log.intervals) / 9 > 900


def test_a_job_that_ends_is_a_whole_trial_and_starts_again_for_its_ceiling(tmp_path):
    write_loop(tmp_path, 40, fetch=0.002)
    result = run_json("--job", f"{PYTHON} train.py", *FETCH, cwd=tmp_path)
    assert (result["summary"]["items"], result["needs_no_pass"]) == (360, True)
    assert result["summary"]["ceiling"]
    write_loop(tmp_path, 3)
    assert "unsettled" in warning_codes(
        run_json("--job", f"{PYTHON} train.py", *FETCH, cwd=tmp_path)
    )


def test_steps_that_are_queued_on_a_device_keep_it_busy_while_the_loop_waits(tmp_path):
    """The fetch takes 12 ms, during which a step of 20 ms goes on."""
    step = "time.sleep(max(0, done - time.monotonic())); done = time.monotonic() + 0.02"
    source = LOOP.format(steps=10**6, fetch=0.012, before="done = 0", step=step, after="")
    write_script(tmp_path, source)
    total = run_json("--job", f"{PYTHON} train.py", *FETCH, *SHORT, cwd=tmp_path)["summary"]
    assert total["ceiling"] <= 9 / 0.02
    assert total["utilisation"] > 1.25 * (1 - total["waiting"])


def test_a_step_time_replaces_the_steps_once_the_loader_is_found(log):
    result = run_json(*JOB, "--passes", 500, "--step-time", 0)
    assert (result["summary"]["items"], result["summary"]["utilisation"]) == (90_000, None)
    assert (len(log("start")), len(log("step")) < 10_000) == (2, True)


def test_the_library_takes_a_job(log):
    result = dbthroughput.run(job=JOB[1], fetch=FETCH[1], passes=1)
    assert result.summary.items == 180


@pytest.mark.parametrize(
    "words", [("run", "--passes", 1, "--min-utilisation", "1%"), ("explain", "--budget", "3s")]
)
def test_a_gate_and_explain_start_a_job_that_keeps_up_once(log, words):
    assert (cli(*words, *JOB).returncode, len(log("start"))) == (0, 1)


def test_each_side_can_have_its_own_job(log, tmp_path):
    (tmp_path / "other.py").write_text((tmp_path / "train.py").read_text())
    sides = "--baseline-args", f"--job '{PYTHON} other.py' --fetch other.py:get_batch"
    done = cli("compare", *JOB, *sides, "--pairs", 6, "--passes", 1, "--format", "json")
    old, new = (json.loads(done.stdout)[side] for side in ("baseline", "candidate"))
    assert (old["job_loader"][-10:], new["job_loader"][-10:]) == ("other.py:7", "train.py:7")
    assert json.loads(done.stdout)["same_batches"] is True


def test_a_revision_has_its_own_files_and_finds_the_data(log, tmp_path):
    (repository := tmp_path / "repository").mkdir()
    reading = "SIZE = sum(int(open(x).read()) for x in ('size.cfg', 'untracked', '../outside'))"
    write_script(repository, SCRIPT.replace("SIZE = 9", reading))
    (repository / "size.cfg").write_text("9")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    for name, text in {"size.cfg": "19", "untracked": "100", "../outside": "1000"}.items():
        (repository / name).write_text(text)
    flags = "--baseline-args", "--rev HEAD", "--pairs", 6, "--passes", 1, "--format", "json"
    result = json.loads(cli("compare", *JOB, *flags, cwd=repository).stdout)
    sizes = [result[side]["summary"]["items"] / 120 for side in ("baseline", "candidate")]
    assert (sizes, result["same_batches"]) == ([1109, 1119], False)
    assert (repository / "untracked").read_text() == "100"
    assert result["verdict"] == "regression" or "give --force" in result["why_inconclusive"]


def test_it_finds_the_data_and_can_evict_it(log, tmp_path, on_a_disk):
    WRITERS["lmdb"](tmp_path / "db", some_records())
    opening = "SIZE = 9; import lmdb; store = lmdb.open('db', readonly=True, lock=False)"
    reading = "yield [*store.begin().cursor().iternext(keys=False)][:SIZE]"
    write_script(tmp_path, SCRIPT.replace("SIZE = 9", opening).replace("yield [0] * SIZE", reading))
    done = cli("run", *JOB, "--passes", 1, "--cache", "cold", "--batch-size", 1, "--format", "json")
    result = json.loads(done.stdout)
    assert (result["database"]["path"], result["database"]["type"]) == ("db", "lmdb")
    with subject_to_noise():
        assert result["summary"]["cached_fraction"] == 0
    assert_refused(cli("run", *JOB, "--output", "db/result.json"), 2, "part of the database")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("pause", [0, 60])
def test_a_signal_to_us_leaves_nothing_running_or_saved(log, tmp_path, scratch, number, pause):
    write_script(
        tmp_path,
        SCRIPT.replace("    try:\n", f"    try:\n        note('ready'), time.sleep({pause})\n"),
    )
    with started("run", *JOB, "--duration", "1m", start_new_session=True) as process:
        wait_until(lambda: os.access(os.environ["LOG"], os.F_OK) and log("ready"))
        wait_until(lambda: pause or log("step"))
        os.killpg(process.pid, number)
        process.wait()
    wait_until(lambda: not any(map(is_running, log("start")[0])))
    for folder in scratch.iterdir() if number == signal.SIGKILL else ():
        shutil.rmtree(folder)


def test_a_secret_is_masked_in_the_result_and_in_the_jobs_output(log, tmp_path):
    job = f"API_KEY=s3cret1 {PYTHON} train.py --token s3cret2 WANDB.API_KEY s3c"
    done = cli("run", "--job", job, *FETCH, *SHORT, "--format", "json")
    assert (done.returncode, "s3c" in done.stdout + done.stderr) == (0, False)
    write_script(tmp_path, "import os, sys; exit(f'{sys.argv} {os.environ[\"API_KEY\"]}')")
    errors = cli("run", "--job", job).stderr
    assert ("'train.py'" in errors, "s3cret" in errors) == (True, False)


@pytest.mark.parametrize(
    ("source", "flags", "causes"),
    [
        ("print('Loading'); 1 / 0", (), ["status 1", "  Loading", "ZeroDivisionError"]),
        ("print('Finished')", (), ["no loader was found", "--fetch", "  Finished"]),
        ("import time; time.sleep(60)", ("--loader-timeout", "1s"), ["no training loader in 1 s"]),
    ],
)
def test_a_script_without_a_loader_is_a_clear_error(tmp_path, source, flags, causes):
    write_script(tmp_path, source)
    done = cli("run", "--job", f"{PYTHON} train.py", *flags, cwd=tmp_path)
    assert (done.returncode, [x for x in causes if x not in done.stderr]) == (3, [])


@pytest.mark.parametrize(
    ("fault", "cause"), [("1 / 0", "ZeroDivision"), ("os.abort()", "ABRT|134")]
)
def test_a_job_that_fails_later_gives_no_rate(tmp_path, fault, cause):
    write_loop(tmp_path, 100, step=f"step == 50 and {fault}")
    done = cli("run", "--job", f"{PYTHON} train.py", *FETCH, cwd=tmp_path)
    assert (done.returncode, bool(re.search(cause, done.stderr)), done.stdout) == (3, True, "")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "give a PATH"),
        ((*JOB, "--loader", "a:b"), "contradict"),
        ((*JOB, "--order", "shuffle"), "--job reads in its own way"),
        ((*JOB, "--cache", "cold"), "--cache needs a PATH"),
        ((*JOB, "--output", "json:train.py"), "part of the input"),
        (("db", *FETCH), "--fetch needs --job"),
    ],
)
def test_wrong_usage(log, flags, cause):
    assert_refused(cli("run", *flags), 2, cause)
