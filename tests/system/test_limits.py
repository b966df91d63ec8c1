"""A container's limits, on made-up cgroup trees."""

import pytest

from dbthroughput.system import machine
from support.commands import all_warning_codes, assert_refused, cli, run_json

GIB = 1 << 30
V2 = "0::/jobs/one", "1 0 0:1 / {} rw - cgroup2 cgroup2 rw"
V1 = (
    "4:memory:/docker/id\n3:cpu,cpuacct:/docker/id\n2:cpuset:/other",
    "1 0 0:1 /docker/id {0}/memory rw - cgroup cgroup rw,memory\n"
    "2 0 0:2 / {0}/cpu rw shared:1 - cgroup cgroup rw,cpu,cpuacct",
)


def make_tree(tmp_path, layout, files):
    root = tmp_path / "c groups"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text(layout[0])
    (tmp_path / "mountinfo").write_text(layout[1].format(str(root).replace(" ", "\\040")))


@pytest.mark.parametrize(
    ("layout", "files", "memory", "cpus"),
    [
        (V2, {"jobs/one/memory.max": "max", "jobs/one/cpu.max": "max 100000"}, None, None),
        (V2, {"jobs/one/memory.max": GIB, "jobs/one/cpu.max": "150000 100000"}, GIB, 1.5),
        (
            V2,
            {"jobs/one/memory.max": 2 * GIB, "jobs/memory.high": GIB, "cpu.max": "5 10"},
            GIB,
            0.5,
        ),
        (V2, {"jobs/other/memory.max": GIB}, None, None),
        (
            V1,
            {"memory/memory.limit_in_bytes": 2**63 - 4096, "cpu/cpu.cfs_quota_us": -1},
            None,
            None,
        ),
        (
            V1,
            {
                "memory/memory.limit_in_bytes": GIB,
                "cpu/docker/id/cpu.cfs_quota_us": 200_000,
                "cpu/docker/id/cpu.cfs_period_us": 100_000,
            },
            GIB,
            2,
        ),
    ],
)
def test_the_lowest_limit_above_us_holds(layout, files, memory, cpus, tmp_path, monkeypatch):
    make_tree(tmp_path, layout, files)
    monkeypatch.setattr(machine, "PROCESS", tmp_path)
    assert (machine.memory_limit.__wrapped__(), machine.cpu_limit.__wrapped__()) == (memory, cpus)


@pytest.mark.fresh_workers
def test_guards_and_warnings_use_them(minidb, add_site, tmp_path):
    make_tree(tmp_path, V2, {"jobs/one/memory.max": 50_000, "jobs/one/cpu.max": "1 1"})
    (tmp_path / "sitecustomize.py").write_text(
        f"from dbthroughput.system import machine as m\nm.PROCESS = m.Path({str(tmp_path)!r})"
    )
    add_site(tmp_path)
    result = run_json(minidb, "--threads", 2, "--passes", 1)
    assert (result["machine"]["memory_bytes"], result["runs"][0]["hosts"][0]["cpu_count"]) == (
        50_000,
        1,
    )
    assert "oversubscribed" in all_warning_codes(result)
    assert_refused(cli("run", minidb, "--cache", "warm"), 2, "cannot fit in 50 kB")
