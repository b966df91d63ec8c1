"""After any `--job` command, the user's files are as they were."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from support.commands import cli, is_running, started, wait_until
from support.jobs import FETCH, PYTHON, state_of, write_script

JOB = "--job", f"{PYTHON} train.py", *FETCH
SHORT = "--interval", "50ms", "--repeat", 2
# It resumes, rotates its checkpoints, and fills a cache as it reads.
SCRIPT = """
    import os, sys, time, zipfile
    from pathlib import Path
    def get_batch():
        for number in range(40):
            Path(f"cache/{number}").exists() or Path(f"cache/{number}").write_text("sample")
            yield [0] * 9
    SET_UP
    os.makedirs("cache", exist_ok=True), os.makedirs("out", exist_ok=True)
    start = max((int(file.stem) for file in Path("out").glob("0*.pt")), default=0)
    with open("out/log", "w", buffering=1) as log, zipfile.ZipFile("results.zip", "a") as results:
        results.writestr(f"{time.time()}.txt", "x" * 20_000)
        for step, batch in enumerate(get_batch(), start + 1):
            print(step, file=log), time.sleep(0.003)
            for name in ("best", f"{step:05}"):
                Path(f"out/{name}.pt").write_text(str(step))
            for old in sorted(Path("out").glob("0*.pt"))[:-1]:
                old.unlink()
            STEP
"""
COMMANDS = {
    "run": SHORT,
    "explain": ("--budget", "2s"),
    "compare": ("--pairs", 6, "--passes", 1),
    "sweep": (*SHORT, "--runs", 1, "--vary", "label=a,b"),
}


@pytest.fixture(autouse=True)
def _in_the_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(folder, set_up="pass", step="pass", has_run=True):
    if has_run:
        write(folder, has_run=False)
        subprocess.run([sys.executable, "train.py"], check=True)
    write_script(folder, SCRIPT.replace("SET_UP", set_up).replace("STEP", step))
    return state_of(folder)


@pytest.mark.parametrize("has_run", [False, True], ids=["fresh", "resuming"])
@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_leaves_the_folder_as_it_was(tmp_path, command, has_run):
    before = write(tmp_path, has_run=has_run)
    done = cli(command, *JOB, *COMMANDS[command])
    assert (done.returncode in (0, 1, 4), "Its files will be put back" in done.stderr) == (
        True,
        True,
    )
    assert state_of(tmp_path) == before


def test_so_does_a_job_that_fails(tmp_path):
    before = write(tmp_path, step="step == 45 and 1 / 0")
    assert "ZeroDivisionError" in cli("run", *JOB).stderr
    assert state_of(tmp_path) == before


def stalling():
    process = started("run", *JOB, start_new_session=True)
    return process, lambda: wait_until(lambda: os.path.exists("out/00043.pt"))  # noqa: PTH110


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_and_one_that_is_interrupted(tmp_path, number):
    before = write(tmp_path, step="step == 43 and time.sleep(60)")
    command, wait = stalling()
    with command as process:
        wait()
        os.killpg(process.pid, number)
        assert process.wait() == 128 + number
    assert state_of(tmp_path) == before


def test_if_we_are_killed_the_next_command_says_where_the_old_files_are(tmp_path, scratch):
    write(tmp_path, "Path('pid').write_text(str(os.getpid()))", "step == 43 and time.sleep(60)")
    command, wait = stalling()
    with command as process:
        wait()
        assert "files-not-put-back" not in cli("backends").stderr
        process.kill()
    wait_until(lambda: not is_running((tmp_path / "pid").read_text()))
    for folder in scratch.iterdir():
        shutil.rmtree(folder)
    listed = tmp_path / next(x for x in cli("backends").stderr.split() if x.endswith("list.txt"))
    kept = dict(x.split(" is kept as ") for x in listed.read_text().splitlines() if "kept" in x)
    for name in ("best.pt", "00040.pt"):
        assert (tmp_path / kept[f"{tmp_path}/out/{name}"]).read_text() == "40"
    listed.unlink()
    assert cli("backends").stderr == ""


@pytest.mark.parametrize(("refusal", "is_kept"), [("pass", True), ("os.mkdir('run')", False)])
def test_a_second_start_finds_prepared_data_unless_it_refuses_its_folder(
    tmp_path, tmp_path_factory, monkeypatch, refusal, is_kept
):
    monkeypatch.setenv("TORCH_HOME", str(counts := tmp_path_factory.mktemp("cache")))
    counting = "Path(os.environ['TORCH_HOME'], str(os.getpid())).touch()"
    preparing = f"os.path.exists('words') or (Path('words').write_text('a b'), {counting})"
    before = write(
        tmp_path, f"{preparing}; assert not list(Path().glob('out/*.pt')); {refusal}", has_run=False
    )
    other = "--candidate-args", f"--job '{PYTHON} train.py again'"
    done = cli("compare", *JOB, *other, *COMMANDS["compare"], "--format", "json")
    assert json.loads(done.stdout)["complete"]
    assert (state_of(tmp_path), len(list(counts.iterdir())) == 1) == (before, is_kept)


def test_a_warning_reaches_the_result(tmp_path, monkeypatch):
    monkeypatch.setattr("dbthroughput.training.files.journal.ROOM_FOR_COPIES", 4)
    write(tmp_path)
    warnings = json.loads(cli("run", *JOB, *SHORT, "--format", "json").stdout)["warnings"]
    assert [x["code"] for x in warnings if "results.zip" in x["message"]] == ["not-undone"]


WRITING_OFTEN = """
    import sys, time
    def get_batch():
        return [0] * 9
    began = time.monotonic()
    while get_batch():
        sum(range(10_000))
        if time.monotonic() < began + float(sys.argv[1]):
            open("log", "w")
"""


@pytest.mark.parametrize(
    "command",
    [
        ("run", "--duration", "0.5s", "--min-rate", 1),
        ("explain", "--budget", "4s"),
        ("sweep", "--duration", "0.4s", "--runs", 1, "--vary", "label=a,b"),
    ],
    ids=lambda words: words[0],
)
def test_a_job_that_the_guard_slows_gets_no_verdict(tmp_path, command):
    write_script(tmp_path, WRITING_OFTEN)
    done = cli(*command, "--job", f"{PYTHON} train.py inf", *FETCH, "--format", "json")
    found = json.loads(done.stdout)
    assert done.returncode == 4
    assert "--keep-writes" in found.get("result", found)["why_inconclusive"]
    assert not found.get("advice")


@pytest.mark.parametrize(
    ("seconds", "flags"), [("inf", ["--keep-writes"]), ("0.3", ["--warmup", "0.5s"])]
)
def test_only_writes_that_are_guarded_and_timed_count_against_a_trial(tmp_path, seconds, flags):
    write_script(tmp_path, WRITING_OFTEN)
    job = "--job", f"{PYTHON} train.py {seconds}", *FETCH
    done = cli("run", *job, "--duration", "0.5s", *flags, "--format", "json")
    assert (done.returncode, json.loads(done.stdout)["summary"]["held_up"]) == (0, None)


def test_keep_writes_and_watch_let_them_stand(tmp_path):
    write(tmp_path, has_run=False)
    assert "What it writes stands" in cli("run", *JOB, *SHORT, "--keep-writes").stderr
    first = max(int(file.stem) for file in tmp_path.glob("out/0*.pt"))
    (tmp_path / "results.zip").unlink()
    with started("watch", *FETCH, "--", sys.executable, "train.py") as process:
        process.communicate()
    assert int((tmp_path / "out/best.pt").read_text()) == first + 40


def test_a_process_that_a_service_starts_is_stopped_before_it_writes(tmp_path):
    """The job hands its environment to this test, as srun does to Slurm."""
    before = write(tmp_path)
    os.mkfifo(pipe := tmp_path.with_name(f"{tmp_path.name}.pipe"))
    with started("run", "--job", f"env -0 > {pipe}; sleep 60", *FETCH) as process:
        environment = dict(x.split("=", 1) for x in pipe.read_text().split("\0") if x)
        done = subprocess.run([sys.executable, "train.py"], env=environment, capture_output=True)
        process.terminate(), process.wait()
    assert (done.returncode, b"could not be undone" in done.stderr) == (1, True)
    assert state_of(tmp_path) == before


def test_trackers_are_turned_off(tmp_path):
    (tmp_path / "wandb.py").write_text("def init(mode=None): return mode")
    write(
        tmp_path, "import wandb; exit(f\"{wandb.init(mode='online')} {os.environ['WANDB_MODE']}\")"
    )
    assert "disabled disabled" in cli("run", *JOB).stderr
