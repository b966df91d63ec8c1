"""Real DataLoaders. Each worker spends seconds on importing PyTorch, so the tests are few."""

import importlib.util
import json
import pickle
import shlex
import textwrap
from pathlib import Path

import numpy as np
import pytest

from dbthroughput import run
from dbthroughput.experiments.explain import loader
from support.commands import PROJECT, all_warning_codes, assert_refused, cli
from support.databases import some_records, write_lmdb

pytestmark = [
    pytest.mark.fresh_workers,
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs make torch"),
]

USER_CODE = """
    import time
    import torch
    from torch.utils.data import DataLoader, IterableDataset

    ONE_WORKER = {"num_workers": 1, "multiprocessing_context": "fork"}

    class Numbers:
        def __init__(self, size=10, seconds=0):
            self.size, self.seconds = size, seconds
        def __len__(self):
            return self.size
        def __getitem__(self, index):
            time.sleep(self.seconds)
            return {"x": torch.zeros(3)}, index

    class Stream(IterableDataset):
        def __iter__(self):
            return (Numbers()[index] for index in range(10))

    def joined(samples):
        return torch.cat([x["x"] for x, _ in samples])

    def forms(path):
        for each in [
            DataLoader(Stream(), 4),
            DataLoader(Numbers(), batch_sampler=[[0], [1, 2, 3]]),
        ]:
            yield from each

    def spawned(path):
        settings = {"num_workers": 1, "multiprocessing_context": "spawn"}
        return DataLoader(Numbers(), 4, collate_fn=joined, **settings)

    class Slow:
        def __reduce__(self):
            return time.sleep, (0.02,)

    def planted(path, cause):
        collate = {
            "dataset": len,
            "collate": lambda samples: time.sleep(0.04),
            "handoff": lambda samples: Slow(),
        }[cause]
        dataset = Numbers(100_000, 0.02 * (cause == "dataset"))
        return DataLoader(dataset, 4, collate_fn=collate, **ONE_WORKER)

    def slow_to_start(path, persists):
        settings = {"worker_init_fn": lambda _: time.sleep(1), "persistent_workers": persists}
        return DataLoader(Numbers(200, 0.002), 4, collate_fn=len, **settings, **ONE_WORKER)

    def packed(path):
        return DataLoader(Stream(), 4, collate_fn=lambda each: joined(each)[None], **ONE_WORKER)

    def repeating(path):
        return DataLoader(Stream(), 2, num_workers=2)

    class Pids(Numbers):
        def __getitem__(self, index):
            if torch.utils.data.get_worker_info() is None:
                raise LookupError("no worker")
            return index

    def prepared(path):
        from accelerate.data_loader import prepare_data_loader
        return prepare_data_loader(DataLoader(Pids(), 2), num_processes=1, process_index=0)

    class Stubborn(DataLoader):
        def __iter__(self):
            return iter(DataLoader(self.dataset, 2))

    def stubborn(path):
        return Stubborn(Numbers())

    class Straggling(Numbers):
        def __getitem__(self, index):
            end = time.perf_counter() + (0.1 if index % 16 == 0 else 0)
            while time.perf_counter() < end:
                pass
            return index

    def straggling(path):
        return DataLoader(Straggling(9999), 2, num_workers=2, persistent_workers=True)

    def broken(path):
        return DataLoader([torch.zeros(1), torch.zeros(2)], 2, collate_fn=stacked, **ONE_WORKER)

    def stacked(samples):
        return torch.utils.data.default_collate(samples)  # the user's line

    def failing(path):
        return DataLoader(Numbers(), collate_fn=lambda samples: {}["missing"], **ONE_WORKER)
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(textwrap.dedent(USER_CODE))
    write_lmdb(tmp_path / "db", some_records())


def test_collated_batches_are_counted_by_their_fields():
    assert run("db", loader="mine:forms", passes=1).summary.items == 14


def test_a_sampler_settles_the_count_and_workers_may_be_spawned_and_persist():
    result = run("db", loader="mine.py:spawned", dataloader={"persistent_workers": True}, passes=3)
    assert (result.summary.items, result.data_loader.persistent_workers) == (30, True)
    assert result.summary.other_cpu_seconds > 0.3  # for its import
    assert result.machine["versions"]["torch"]


def test_the_example_divides_its_shards_among_ranks_and_is_cold_on_every_pass(tmp_path):
    (tmp_path / "shards").mkdir()
    graph = pickle.dumps({"pos": np.zeros((200, 3)), "z": np.ones(200), "y": 0.5})
    for part in range(3):
        records = [*((b"%d" % n, graph) for n in range(50)), (b"length", pickle.dumps(50))]
        write_lmdb(tmp_path / f"shards/{part}.lmdb", records, subdir=False)
    settings = {"num_workers": 1, "persistent_workers": True}
    options = {"dataloader": settings, "workers": 2, "passes": 2, "cache": "cold"}
    total = run("shards", loader=f"{PROJECT}/examples/loader.py:loader", **options).summary
    assert (total.items, total.cached_fraction) == (300, 0)
    assert total.disk_bytes > 300 * len(graph)


def test_an_error_in_a_worker_shows_the_users_line():
    done = cli("run", "db", "--loader", "mine:failing")
    assert done.returncode == 3
    assert '{}["missing"]' in done.stderr
    assert "with KeyError: 'missing'" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("cause", ["dataset", "collate", "handoff"])
def test_explain_names_a_planted_stage(cause, monkeypatch):
    # An ample budget for a slow import, with short runs. Only one case goes on to the advice.
    monkeypatch.setattr(loader, "_RUNS_IN_A_BUDGET", 250)
    monkeypatch.setattr(loader, "_LONGEST_SHARE", 0.004)
    monkeypatch.setattr(loader, "_MOST_PAIRS", 6)
    if cause != "dataset":
        monkeypatch.setattr(loader, "changes_to_loader", lambda evidence: [])
    flags = ["--loader", "mine:planted", "--loader-arg", f"cause={cause}", "--cache", "warm"]
    done = cli("explain", "db", *flags, "--budget", 100, "--min-rate", "1M", "--output", "e.json")
    assert done.returncode == 0, done.stderr
    assert "does not keep up" in done.stdout
    found = json.loads(cli("report", "e.json", "--format", "json").stdout)
    assert list(found["stages"]) == ["storage", "dataset", "collate", "handoff"]
    assert found["bottleneck"] == cause, found["untested"]
    # The database has 500 records, which are not this loader's 100,000 samples.
    assert found["database_alone"] is None
    if cause == "dataset":
        change, command = found["advice"][0]["change"], found["advice"][0]["command"]
        assert change.startswith("num_workers=")
        assert f"--dataloader {change}" in shlex.split(command)


@pytest.mark.parametrize("persists", [False, True])
def test_explain_counts_a_slow_start_as_often_as_a_job_would(persists, monkeypatch):
    monkeypatch.setattr(loader, "_RUNS_IN_A_BUDGET", 500)
    monkeypatch.setattr(loader, "_LONGEST_SHARE", 0.002)
    monkeypatch.setattr(loader, "_ROUNDS", 1)
    monkeypatch.setattr(loader, "changes_to_loader", lambda evidence: [])
    flags = ["--loader", "mine:slow_to_start", "--loader-arg", f"persists={persists}"]
    done = cli("explain", "db", *flags, "--cache", "warm", "--budget", 100, "--format", "json")
    found = json.loads(done.stdout)
    assert found["bottleneck"] == ("dataset" if persists else "handoff")
    assert found["result"]["summary"]["items"] > 4  # more than the first batch


def test_packed_batches_are_counted_where_they_are_collated_and_workers_profiled(tmp_path):
    assert run("db", loader="mine:packed", passes=1).summary.items == 10
    run("db", loader="mine:straggling", duration="300ms", profile="profile.txt")
    assert "Straggling.__getitem__" in (tmp_path / "profile.txt").read_text()


def test_dataloader_settings_take_effect_or_are_refused():
    flags = ["--dataloader", "num_workers=1", "--passes", 1]
    assert_refused(cli("run", "db", "--loader", "mine:stubborn", *flags), 2, "cannot take effect")
    if importlib.util.find_spec("accelerate"):
        assert "10 items" in cli("run", "db", "--loader", "mine:prepared", *flags).stdout


def test_an_error_in_a_worker_names_the_users_line(tmp_path):
    lines = (tmp_path / "mine.py").read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if line.endswith("# the user's line"))
    assert cli("run", "db", "--loader", "mine:broken").stderr.endswith(f"mine.py, line {number})\n")


def explained(name, monkeypatch, *flags):
    monkeypatch.setattr(loader, "_RUNS_IN_A_BUDGET", 200)
    monkeypatch.setattr(loader, "_ROUNDS", 1)
    (path := Path("plain")).mkdir()
    (path / "all.h5").write_text("samples")
    done = cli(
        "explain", path, "--loader", f"mine:{name}", "--budget", 100, *flags, "--format", "json"
    )
    return json.loads(done.stdout)


def test_workers_that_only_repeat_a_stream_are_not_advised(monkeypatch):
    found = explained("repeating", monkeypatch)
    assert [x for x in found["trials"] if "num_workers" in x["change"]] == []
    assert "same-samples" in all_warning_codes(found)


def test_a_slow_sample_is_no_hand_off_and_a_file_no_sample(monkeypatch):
    monkeypatch.setattr(loader, "changes_to_loader", lambda evidence: [])
    found = explained("straggling", monkeypatch)
    assert (found["bottleneck"], found["database_alone"], found["ceilings"]) == (
        "dataset",
        None,
        [],
    )


def test_torch_save_is_decoded_in_both_its_formats_and_concat_advice_works(tmp_path):
    script = """
        import io, torch
        from dbthroughput.analysis.explain.prefetch_code import CONCATENATING_CODE
        from dbthroughput.records.recognition import AnyCodec
        for is_new in (False, True):
            file = io.BytesIO()
            torch.save({"x": torch.ones(4, 3)}, file, _use_new_zipfile_serialization=is_new)
            print(AnyCodec().decode(file.getvalue(), None).content["x"].shape)
        class Part(list):
            def __getitems__(self, indices):
                return [-self[index] for index in indices]
        exec("\\n".join(CONCATENATING_CODE))
        whole = BatchedConcat([Part([1, 2]), Part([3])])
        print(next(iter(torch.utils.data.DataLoader(whole, batch_sampler=[[2, 0, 1]]))).tolist())
    """
    done = cli("-c", textwrap.dedent(script), program="python")
    assert done.stdout == "(4, 3)\n(4, 3)\n[-3, -1, -2]\n", done.stderr
