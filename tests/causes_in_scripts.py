"""Each cause once in a real script. They load both cores, so `make causes` runs them one by one."""

import importlib.util
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import BIN, ON_A_SHARED_MACHINE, cli
from support.faulty_jobs import JOBS, Job, stopwatch
from support.jobs import PYTHON, watch

pytestmark = [pytest.mark.timeout(400), ON_A_SHARED_MACHINE]

COMMAND = f"{PYTHON} train.py"
ONLY_EASED = ("straggler", "storage")  # by their fixes


@pytest.fixture(autouse=True)
def _own_temporary_folder(scratch, tmp_path_factory, monkeypatch):
    """PyTorch leaves folders behind where workers persist."""
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("job")))


def written(folder, job):
    if not all(map(importlib.util.find_spec, ["torch", job.needs])):
        pytest.skip("needs make torch")
    return job.write(folder)


def explain(folder, *flags, subject=("--job", COMMAND)):
    done = cli("explain", *subject, "--format", "json", *flags, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def paste(folder, patch):
    subprocess.run(
        ["git", "apply", "-p0", "--unidiff-zero"], input=patch.encode(), cwd=folder, check=True
    )


def files_in(folder):
    return {x: x.read_bytes() for x in folder.rglob("*") if x.is_file()}


@pytest.mark.parametrize("name", JOBS)
def test_watch_names_the_cause_and_its_lines_run(tmp_path, name):
    line = written(tmp_path, JOBS[name])
    result = watch(tmp_path).result
    cause = next(each for each in result["causes"] if each["code"] == JOBS[name].cause)
    assert line in [cause["line"], *(each["line"] for each in result["hotspots"][:3])]
    assert (Path(cause["file"]).name, result["warnings"]) == ("train.py", [])
    if cause["patch"]:
        paste(tmp_path, cause["patch"])
        after = watch(tmp_path)
        assert after.returncode == 0, after.errors
        left = [each["code"] for each in after.result["causes"] if each["code"] not in ONLY_EASED]
        assert cause["code"] not in left


@pytest.mark.parametrize("name", ["hdf5-chunks", "zarr-chunks"])
def test_other_chunks_are_tried_on_a_copy(tmp_path, name):
    written(tmp_path, JOBS[name])
    before = files_in(tmp_path)
    advice = explain(tmp_path)["advice"][0]
    assert (advice["cause"], advice["same_batches"]) == ("chunk-amplification", True)
    assert files_in(tmp_path) == before
    subprocess.run([sys.executable, "-c", "\n".join(advice["code"])], cwd=tmp_path, check=True)
    assert before.items() < files_in(tmp_path).items()


@pytest.mark.parametrize(("start", "budget"), [("fork", "60s"), ("spawn", "240s")])
def test_a_fix_is_proved_pasted_and_compared(tmp_path, start, budget):
    """Each run of spawned workers waits for them to import PyTorch."""
    job = JOBS["zip-reopened"]
    body = job.body.replace("num_workers=2", f"num_workers=2, multiprocessing_context={start!r}")
    body = body.replace("num_workers=2", "num_workers=2, persistent_workers=True")
    line = written(tmp_path, job._replace(body=body))
    for words in ("init -q", "add train.py", "-c user.name=a -c user.email=a@b commit -qm a"):
        subprocess.run(["git", *words.split()], cwd=tmp_path, check=True)
    found = explain(tmp_path, "--profile", "flames.svg", "--budget", budget)
    assert (found["hotspots"][0]["line"], found["causes"][0]["line"]) == (line, line)
    assert f"(train.py:{line})" in (tmp_path / "flames.svg").read_text()
    assert found["advice"], found["untested"]
    advice = found["advice"][0]
    assert (advice["cause"], advice["same_batches"]) == ("reopens-per-sample", True)
    assert advice["high"] <= found["causes"][0]["ceiling"]
    if start == "fork":
        paste(tmp_path, advice["patch"])
        words = shlex.split(advice["command"])[1:]
        done = cli(*words, "--pairs", 6, "--format", "json", cwd=tmp_path)
        assert json.loads(done.stdout)["same_batches"] is True


def test_an_edit_that_changes_the_batches_is_not_given(tmp_path):
    body = """
        class Centred(Dataset):
            rows = torch.rand(100_000, 8)
            def __init__(self): self.rows = self.rows
            def __len__(self): return len(self.rows)
            def __getitem__(self, i): return self.rows[i] - self.rows[i].mean()
        def loader(path): return DataLoader(Centred(), 256)
    """
    written(tmp_path, Job(None, body))
    found = explain(tmp_path, "--budget", "15s", subject=(".", "--loader", "train.py:loader"))
    assert (found["causes"][0]["code"], found["causes"][0]["edit"]) == ("per-sample-indexing", [])
    assert "it changed the batches" in [each["reason"] for each in found["untested"]]


def test_a_step_that_shares_its_core_is_seen_to_queue(tmp_path):
    body = """
        def work(seconds):
            until = time.thread_time() + seconds
            while time.thread_time() < until:
                pass
        class Data(Dataset):
            def __len__(self): return 1000
            def __getitem__(self, i): return work(0.002) or i
        def loader():
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            time.sleep = work
            return DataLoader(Data(), 16, num_workers=1)
    """
    written(tmp_path, Job(None, body, step=0.024))
    watched, explained = watch(tmp_path).result, explain(tmp_path, "--budget", "15s")
    for found in watched, explained:
        assert "shared-cores" in [each["code"] for each in found["warnings"]]
    assert watched["summary"]["step_queuing"] > 0.25


def test_no_workers_are_promised_to_a_step_that_fills_the_cores(tmp_path):
    job = JOBS["serial"]
    body = job.body.replace("def loader():", "time.sleep = work\n    def loader():")
    written(tmp_path, job._replace(body=body))
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0))), BIN / "dbthroughput"]
    words = ["explain", "--job", COMMAND, "--budget", "15s", "--format", "json"]
    found = json.loads(subprocess.check_output([*one_core, *words], cwd=tmp_path))
    assert ([x["edit"] for x in found["causes"] if x["edit"]], found["advice"]) == ([], [])
    assert "serial-loading" in [each["code"] for each in found["causes"]]


def test_a_job_that_keeps_up_gets_no_advice(tmp_path):
    job = JOBS["frame-rows"]
    written(tmp_path, job._replace(body=job.body.replace("size=128", "size=4"), step=0.05))
    found = explain(tmp_path, "--budget", "15s")
    assert found["hotspots"]
    assert (found["causes"], found["advice"]) == ([], [])


@pytest.mark.parametrize(("sampler", "codes"), [("None", 1), ("DistributedSampler(data)", 0)])
def test_ranks_that_draw_the_same_samples(tmp_path, sampler, codes):
    body = f"""
        from torch.utils.data import DistributedSampler
        def loader():
            torch.distributed.init_process_group("gloo")
            data = torch.utils.data.TensorDataset(torch.arange(320))
            return DataLoader(data, 8, sampler={sampler})
    """
    written(tmp_path, Job(None, body, step=0.02))
    command = [BIN / "torchrun", "--standalone", "--nproc-per-node", "2", "train.py"]
    found = watch(tmp_path, command=command).result["causes"]
    assert [each["code"] for each in found].count("duplicate-samples") == codes


def test_the_jobs_own_handler_and_tracer_are_left_alone(tmp_path):
    body = """
        import atexit, signal
        def tracer(*arguments): pass
        class Data(Dataset):
            def __len__(self): return 200
            def __getitem__(self, i):
                assert sys.gettrace() is tracer
                return sum(range(50_000))
        def loader():
            signal.signal(signal.SIGURG, lambda *_: os._exit(9))
            sys.settrace(tracer)
            return DataLoader(Data(), 8)
    """
    written(tmp_path, Job(None, body))
    assert stopwatch(tmp_path, before=[BIN / "dbthroughput", "watch", "--"])["waiting"] > 0
