"""`watch` on real processes: it must leave the job as it is."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import dbthroughput
from dbthroughput.training import hook
from support.commands import (
    BIN,
    assert_refused,
    cli,
    drop_privileges,
    is_running,
    started,
    wait_until,
)
from support.databases import WRITERS, some_records
from support.jobs import FETCH, PYTHON, other_pythons, roles, watch, write_loop, write_script

COUNTING_SIGNALS = """
    seen = []
    for number in (2, 10, 15, signal.SIGRTMIN + 1, signal.SIGPWR):
        signal.signal(number, lambda number, frame: seen.append(number))
    print(os.getpid(), flush=True)
    while not seen:
        time.sleep(0.01)
    time.sleep(0.5)
    print(seen)
"""


def watching(folder, *flags, **settings):
    words = "watch", *FETCH, *flags, "--output", "result.json", "--", sys.executable, "train.py"
    return started(*words, cwd=folder, start_new_session=True, **settings)


def test_a_starved_job_is_told_where_and_what_next(tmp_path):
    write_loop(tmp_path, fetch=0.05, step="pass")
    done = watch(tmp_path, *FETCH)
    assert (done.returncode, done.output, done.result["kind"]) == (0, "", "watch")
    assert roles(done.result) == [("train", 3, 45)]
    assert "train.py:3 get_batch" in done.errors
    assert f"explain --job '{sys.executable} train.py' --fetch train.py:get_batch" in done.errors
    assert "starved" in cli("report", tmp_path / "result.json").stdout


def test_a_rare_stall_has_its_line(tmp_path):
    source = """\
        import time
        def get_batch():
            for number in range(1, 3000):
                if number % 997 == 0:
                    time.sleep(0.6)
                yield [0] * 9
        for batch in get_batch():
            sum(range(10_000))
    """
    write_script(tmp_path, source)
    slowest = watch(tmp_path, *FETCH).result["hotspots"][0]
    assert (slowest["line"], slowest["share"] > 0.5) == (5, True)


def test_the_job_finds_everything_as_it_would_without_us(tmp_path):
    after = """
        import random
        state = [x for x in open("/proc/self/status") if x[:6] in ("SigBlk", "SigIgn", "Thread")]
        ours = ("PYTHONPATH", "DBTHROUGHPUT_HOOK")
        print(input(), sys.argv, sys.path, sys.gettrace(), random.random(), state)
        print(sorted(x for x in os.environ.items() if x[0] not in ours))
        print("its own", file=sys.stderr)
        sys.exit(7)
    """
    write_loop(tmp_path, 10, before="import random; random.seed(1)", after=after)
    command = [sys.executable, "train.py", "--output", "a b", "--", "-h"]
    ignoring = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)}
    alone = subprocess.run(
        command, cwd=tmp_path, input="typed", capture_output=True, text=True, **ignoring
    )
    done = watch(tmp_path, *FETCH, "--max-waiting", "0", command=command, input="typed", **ignoring)
    assert (done.returncode, done.output) == (7, alone.stdout)
    assert done.errors.startswith("its own\n")
    assert done.result["summary"]["items"] == 90


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGRTMIN + 1, signal.SIGPWR]
)
def test_a_signal_reaches_the_job_once(tmp_path, send, number):
    write_loop(tmp_path, after=COUNTING_SIGNALS)
    with watching(tmp_path) as process:
        process.stdout.readline()
        send(process.pid, number)
        assert (process.communicate()[0], process.returncode) == (f"[{int(number)}]\n", 0)


def test_the_job_has_the_terminal_and_its_ctrl_c(tmp_path):
    write_loop(tmp_path, before="assert os.tcgetpgrp(0) == os.getpgrp()", after=COUNTING_SIGNALS)
    ours, theirs = pty.openpty()

    def take_terminal():
        os.close(os.open(os.ttyname(0), os.O_RDWR))

    with watching(tmp_path, stdin=theirs, preexec_fn=take_terminal) as process:
        process.stdout.readline()
        os.write(ours, b"\x03")
        assert process.communicate()[0] == "[2]\n"
    os.close(ours), os.close(theirs)


def test_a_job_that_is_killed_kills_us_alike_after_the_report(tmp_path):
    write_loop(tmp_path, 10, after="os.kill(os.getpid(), signal.SIGKILL)")
    done = watch(tmp_path, *FETCH)
    assert (done.returncode, done.result["exit_status"]) == (-signal.SIGKILL, 137)
    assert done.result["summary"]["items"] == 90


def test_a_job_that_crashes_after_two_batches_gets_no_verdict(tmp_path):
    write_loop(tmp_path, 2, after="1 / 0")
    result = watch(tmp_path, *FETCH, "--max-waiting", "90%").result
    assert (result["summary"]["waiting"], result["gate"]["verdict"]) == (None, "inconclusive")
    assert "too few steps" in result["why_unknown"]


@pytest.mark.parametrize("stopped", ["-$0", "$PPID"], ids=["by Ctrl-Z", "the job alone"])
def test_the_time_for_which_a_job_is_stopped_is_no_step(tmp_path, stopped):
    stopping = f"kill -STOP {stopped}; sleep 3; kill -CONT {stopped}"
    step = f"step == 70 and subprocess.run(['setsid', 'sh', '-c', {stopping!r}, str(os.getpgrp())])"
    write_loop(tmp_path, 80, before="import subprocess", step=step)
    total = watch(tmp_path, *FETCH, start_new_session=True).result["summary"]
    assert total["seconds"] + total["warm_up_seconds"] < 2.5


def test_if_we_are_killed_the_job_goes_on_and_a_result_is_left(tmp_path, scratch):
    write_loop(tmp_path, 10**6, step="if os.path.exists('end'): break", after="print('done')")
    file = tmp_path / "result.json"
    with watching(tmp_path) as process:
        wait_until(lambda: file.exists() and json.loads(file.read_text())["ranks"])
        process.kill()
        for folder in scratch.iterdir():
            shutil.rmtree(folder)
        (tmp_path / "end").touch()
        assert process.stdout.read() == "done\n"
    assert "still running" in cli("report", file).stdout


def test_a_fault_in_the_hook_turns_it_off(tmp_path):
    source = """
        class Odd:
            shape = ("no number",)
        def get_batch():
            return Odd()
        print([type(get_batch()).__name__ for _ in range(2)])
    """
    write_script(tmp_path, source)
    done = watch(tmp_path, *FETCH, "--max-waiting", "50%")
    assert (done.returncode, done.output) == (4, "['Odd', 'Odd']\n")
    assert "warning [hook-failed]" in done.errors
    assert "ValueError" in done.errors


@pytest.mark.parametrize(("limit", "status"), [("1%", 1), ("100%", 0)])
def test_the_gate(tmp_path, limit, status):
    write_loop(tmp_path, fetch=0.05, step="pass")
    assert watch(tmp_path, *FETCH, "--max-waiting", limit).returncode == status


@pytest.mark.parametrize(
    ("command", "flags", "reason"),
    [
        ([sys.executable, "train.py"], (), "--fetch FILE.py:FUNCTION"),
        ([sys.executable, "-I", "train.py"], FETCH, "without -I"),
        (["true"], (), "No Python"),
        ([sys.executable, "-c", "pass"], FETCH, "never ran a def"),
        ([sys.executable, "-c", "exit(3)"], FETCH, "status 3 before any batch"),
    ],
)
def test_no_loader_is_unknown_and_never_zero(tmp_path, command, flags, reason):
    write_loop(tmp_path)
    done = watch(tmp_path, *flags, command=command)
    assert done.result["summary"]["waiting"] is None
    assert reason in done.errors
    assert "0%" not in done.errors


@pytest.mark.parametrize(
    ("line", "fetch"),
    [
        (f"{PYTHON} -m train", "train:get_batch"),
        (f"cd / && {PYTHON} $OLDPWD/train.py; true", "train.py:get_batch"),
        (f"{PYTHON} -c 'import train'", "train.py:get_batch"),
    ],
)
def test_ways_to_start_it(tmp_path, line, fetch):
    write_loop(tmp_path)
    done = watch(tmp_path, "--fetch", fetch, command=["sh", "-c", line])
    assert done.result["summary"]["items"] == 45


def test_an_existing_sitecustomize_still_runs(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("OWN = 'theirs'")
    write_loop(tmp_path, after="print(sys.modules['sitecustomize'].OWN)")
    done = watch(tmp_path, *FETCH, env={**os.environ, "PYTHONPATH": str(site)})
    assert (done.output, done.result["summary"]["items"]) == ("theirs\n", 45)


@pytest.mark.parametrize("python", other_pythons())
def test_it_needs_nothing_but_python_3_8(tmp_path, python):
    write_loop(tmp_path)
    version = tuple(map(int, Path(python).parts[-3].split(".")[:2]))
    done = watch(tmp_path, *FETCH, command=[python, "train.py"])
    assert (done.returncode, done.errors[0]) == (0, "\n")
    assert done.result["summary"]["items"] == (45 if version >= (3, 8) else None)
    if version >= (3, 8):
        job = "--job", f"{python} train.py", "--repeat", 1
        assert cli("run", *job, *FETCH, "--step-time", 0, cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("python", [x for x in other_pythons() if re.search(r"/3\.([89]|1\d)", x)])
def test_a_method_is_named_with_its_class_on_every_python(tmp_path, python):
    """Causes know a library's calls by those names."""
    source = """
        import zipfile
        with zipfile.ZipFile("texts.zip", "w") as archive:
            for number in range(100):
                archive.writestr(f"{number}.txt", "word")
        def get_batch():
            return [zipfile.ZipFile("texts.zip").namelist() for _ in range(8)]
        for step in range(100):
            get_batch()
    """
    write_script(tmp_path, source)
    hotspot = watch(tmp_path, *FETCH, command=[python, "train.py"]).result["hotspots"][0]
    assert hotspot["name"] == "zipfile.ZipFile.__init__"


def test_time_inside_our_own_library_is_put_down_to_the_jobs_line(tmp_path):
    WRITERS["lmdb"](tmp_path / "db", some_records())
    source = """
        import dbthroughput
        database = dbthroughput.open_db("db")
        def get_batch():
            return [list(database.cursor()) for _ in range(10)]
        for step in range(100):
            get_batch()
    """
    write_script(tmp_path, source)
    hotspots = watch(tmp_path, *FETCH).result["hotspots"]
    assert {Path(each["file"]).name for each in hotspots} == {"train.py"}


def test_the_hook_imports_only_the_standard_library():
    names = [x.stem for x in Path(hook.__path__[0]).glob("[!_]*.py") if x.stem != "sitecustomize"]
    line = "import sys, types; sys.modules['ours'] = package = types.ModuleType('ours'); "
    line += f"package.__path__ = {dbthroughput.__path__}; import "
    line += ", ".join(f"ours.training.hook.{name}" for name in names)
    subprocess.run([sys.executable, "-IS", "-c", f"{line}, ours.system.revision"], check=True)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("batches", "def batches():\n yield from [ROWS] * 5\nfor _ in batches(): sleep(.001)"),
        (
            "get",
            "def main():\n def get(): return ROWS\n for _ in range(5): get(), sleep(.001)\nmain()",
        ),
        (
            "Rows.get",
            "class Rows:\n @staticmethod\n def get(): return ROWS\n"
            "for _ in range(5): Rows().get(), sleep(.001)",
        ),
        (
            "get",
            "from concurrent.futures import ThreadPoolExecutor as Pool\ndef get(): return ROWS\n"
            "for _ in range(6): Pool(1).submit(get).result(), sleep(.001)",
        ),
    ],
)
def test_kinds_of_function(tmp_path, name, source):
    write_script(tmp_path, f"from time import sleep\nROWS = [0] * 9\n{source}")
    done = watch(tmp_path, "--fetch", f"train.py:{name}")
    assert done.returncode == 0, done.errors
    assert done.result["summary"]["items"] in ((45, 54) if "Pool" in source else (45,))


def test_batches_that_outrun_us_are_all_counted(tmp_path):
    stop, go = (f"os.kill(os.getppid(), signal.{name})" for name in ("SIGSTOP", "SIGCONT"))
    source = f"""
        import os, signal
        def get_batch():
            return [0] * 9
        {stop}
        for _ in range(100_000):
            get_batch()
        {go}
    """
    write_script(tmp_path, source)
    done = watch(tmp_path, *FETCH)
    assert (done.result["summary"]["items"], done.result["loaders"][0]["batches"]) == (
        900_000,
        100_000,
    )
    assert "missed-batches" in done.errors


def test_it_finds_a_database_that_is_held_open(tmp_path):
    WRITERS["lmdb"](tmp_path / "db", some_records())
    before = "import lmdb; store = lmdb.open('db', readonly=True, lock=False)"
    write_loop(tmp_path, 100, fetch=0.01, before=before)
    data = watch(tmp_path, *FETCH).result["data"]
    assert (data["path"], data["type"]) == ("db", "lmdb")


def test_it_finds_a_folder_of_files_that_are_opened_briefly(tmp_path):
    for number in range(6):
        (file := tmp_path / f"photos/{number % 2}/{number}.jpg").parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_bytes(bytes(100))
    source = """
        import pathlib, time
        def get_batch(number):
            return [pathlib.Path(f"photos/{number % 2}/{number}.jpg").read_bytes()]
        for number in range(4):
            get_batch(number), time.sleep(0.001)
    """
    write_script(tmp_path, source)
    data = watch(tmp_path, *FETCH).result["data"]
    assert (data["path"], data["type"], data["size_bytes"]) == ("photos", "files", 600)


def test_every_prints_lines_as_it_goes(tmp_path):
    write_loop(tmp_path, 10**6, step="if os.path.exists('end'): break")
    with watching(tmp_path, "--every", "200ms") as process:
        assert any("samples/s" in line and "so far" in line for line in process.stderr)
        (tmp_path / "end").touch()
        process.communicate()


def test_no_secret_and_no_variable_is_recorded(tmp_path):
    write_loop(tmp_path, fetch=0.02, step="pass")
    words = ["--token", "s3c1", "--api-key=s3c2 s3c3", "db.password=s3c4", "https://u:s3c5@host/x"]
    command = [
        "env",
        "HF_TOKEN=s3c6",
        "sh",
        "-c",
        f"{PYTHON} train.py --password 's3c7 s3c8'",
        *words,
    ]
    done = watch(tmp_path, *FETCH, command=command, env={**os.environ, "PLAIN": "s3c9"})
    assert "explain --job" in done.errors
    assert "s3c" not in done.errors + json.dumps(done.result)


def test_the_next_line_runs_once_its_secrets_are_exported(tmp_path):
    check = "assert [os.environ['HF_TOKEN'], *sys.argv[1:]] == ['s3c1', '--token=s3c2', KEY]"
    key = "--cache-key=0123456789abcdef0123"
    write_loop(tmp_path, 60, fetch=0.002, step="pass", before=check.replace("KEY", repr(key)))
    line = f'HF_TOKEN="s3c1" {PYTHON} train.py --token="s3c2" {key}'
    done = watch(tmp_path, *FETCH, command=["sh", "-c", line])
    assert ("s3c" in done.errors, "first export SECRET1, SECRET2" in done.errors) == (False, True)
    following = re.search(r"^Next +(.*)", done.errors, re.MULTILINE)[1].replace("explain", "run")
    settings = {"shell": True, "cwd": tmp_path, "capture_output": True, "text": True}
    environment = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", "SECRET1": "s3c1"}
    assert "SECRET2" in subprocess.run(following, env=environment, **settings).stderr
    again = subprocess.run(
        f"{following} --repeat 1", env=environment | {"SECRET2": "s3c2"}, **settings
    )
    assert again.returncode == 0, again.stderr


def test_wrong_usage_shows_before_the_job_starts(tmp_path):
    write_loop(tmp_path, before="open('ran', 'w')")
    job = "--", sys.executable, "train.py"
    for flags, cause in [
        (["--fetch", "train.py:other", *job], "has no def other"),
        (["--output", "json:train.py", *job], "part of the input train.py"),
        (["--pid", "1", *job], "either a command"),
        ([], "either a command"),
    ]:
        assert_refused(cli("watch", *flags, cwd=tmp_path), 2, cause)
    assert not (tmp_path / "ran").exists()
    assert watch(tmp_path, command=["no-such-program"]).returncode == 127


def test_a_running_job_is_sampled(tmp_path):
    write_loop(tmp_path, 10**6, fetch=0.05, before="print(flush=True)")
    with started("train.py", program="python", cwd=tmp_path) as job:
        job.stdout.readline()
        words = "watch", "--pid", job.pid, "--duration", 1, *FETCH, "--format", "json"
        done = cli(*words, cwd=tmp_path)
        if "may not read" in done.stderr:
            pytest.skip("this machine forbids ptrace")
        result = json.loads(done.stderr)
        assert roles(result) == [("train", 9, None)]
        assert result["summary"]["waiting"] is not None
        assert is_running(job.pid)


def test_a_missing_permission_is_named():
    hiding = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0); print(flush=True); time.sleep(60)"

    def drop():
        drop_privileges()
        __import__("ctypes").CDLL(None).prctl(24, 19, 0, 0, 0)  # SYS_PTRACE

    with started("-c", hiding, program="python") as job:
        job.stdout.readline()
        assert_refused(cli("watch", "--pid", job.pid, preexec_fn=drop), 3, "SYS_PTRACE")


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        ("held.acquire(timeout=0.02)", "lock"),
        ("queue.Queue().get(timeout=0.02)", "lock"),
        ("silent.recv(1)", "network"),
        ("silent.makefile('rb').read(1)", "network"),
        ("time.sleep(0.02)", "sleep"),
    ],
)
def test_a_line_that_blocks_is_said_to_wait_for_the_right_thing(tmp_path, call, kind):
    source = f"""\
        import queue, socket, threading, time
        (held := threading.Lock()).acquire()
        silent, other = socket.socketpair()
        silent.settimeout(0.02)
        def get_batch():
            try:
                {call}
            except (queue.Empty, TimeoutError):
                pass
            return [0] * 4
        for step in range(40):
            get_batch()
            time.sleep(0.001)
    """
    write_script(tmp_path, source)
    first = watch(tmp_path, *FETCH).result["hotspots"][0]
    assert (first["line"], first["waits_for"]) == (7, kind)
