"""Whether trials tell the truth about jobs whose steps really compute.

REAL_JOBS may name a JSON file of other people's scripts, each as [name, folder, Python, arguments,
the option that sets num_workers with a {} for its value, the function for --fetch or null].
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from harness import DBTHROUGHPUT, HERE, WORK, print_table

import dbthroughput
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.plan import make_plan
from dbthroughput.measure.shared_setup import Listener
from dbthroughput.training.trials import Trials

SECONDS, PAIRS, GATE_TRIES = 8, 2, int(os.environ.get("GATE_TRIES", 20))
RESULT = WORK / "trial.json"
# The candidate repeats each ninth step, and so is 10% slower.
GATED = """\
import sys, numpy
rows, weights = numpy.ones((64, 256)), numpy.ones((256, 256))
def load():
    return numpy.sort(rows.T, axis=0).T
def train(batch):
    for layer in range(8):
        batch = numpy.tanh(batch @ weights)
def get_batch():
    return load()
for step in range(10**9):
    train(get_batch())
    if sys.argv[1] == "slower" and step % 9 == 0:
        train(load())
"""


class Job(NamedTuple):
    name: str
    folder: str
    python: str
    arguments: str
    workers_option: str = "--num_workers {}"
    fetch: str | None = None

    def result(self, *command: str) -> dict:
        fetch = ["--fetch", self.fetch] if self.fetch else []
        self._output(DBTHROUGHPUT, command[0], "--output", RESULT, *fetch, *command[1:])
        return json.loads(RESULT.read_text())

    def tried(self, command: str) -> dict:
        return self.result(command, "--job", f"{self.python} {self.arguments}")

    def timing_itself(self, more: str = "") -> list[str]:
        arguments = shlex.split(f"{self.arguments} {more}")
        return [self.python, str(HERE / "stopwatch.py"), str(SECONDS), *arguments]

    def own_figures(self, more: str = "") -> dict:
        return json.loads(self._output(*self.timing_itself(more)).splitlines()[-1])

    def _output(self, *words: object) -> str:
        # A file, since the workers of a script that was cut short would hold a pipe open.
        with (WORK / "output").open("w+") as output:
            settings = {"cwd": self.folder, "stdout": output, "stderr": subprocess.DEVNULL}
            subprocess.run(list(map(str, words)), check=True, **settings)
        return (WORK / "output").read_text()


def _ours(name: str, flags: str) -> Job:
    return Job(name, str(WORK), sys.executable, f"{HERE / 'computing_job.py'} {flags}")


def _jobs() -> list[Job]:
    real = (
        json.loads(Path(os.environ["REAL_JOBS"]).read_text()) if "REAL_JOBS" in os.environ else []
    )
    jobs = [
        _ours("Loading and steps take turns", "--load 4 --width 1024"),
        _ours("The same, with steps on both cores", "--load 4 --width 1536 --threads 2"),
        _ours("Loading outweighs the steps", "--load 12 --width 256"),
        _ours("One busy worker", "--load 12 --width 256 --num_workers 1"),
        _ours("Accumulation", "--load 3 --width 1536 --num_workers 1 --group 8"),
        _ours("Short epochs", "--load 1 --samples 320 --num_workers 1 --edit no-epochs"),
        _ours("Tiny batches and a worker", "--load 0 --width 16 --num_workers 1"),
        *(Job(*each) for each in real),
    ]
    return [job for job in jobs if os.environ.get("JOBS", "") in job.name]


def waiting() -> None:
    def row(job: Job) -> list[str]:
        watched = job.result("watch", "--", *job.timing_itself())["summary"]["waiting"]
        own = json.loads((WORK / "output").read_text().splitlines()[-1])["waiting"]
        shares = own, watched, job.tried("run")["summary"]["waiting"]
        return [job.name, *(f"{share:.1%}" for share in shares)]

    print_table(["job", "its own stopwatch", "watch", "run --job"], map(row, _jobs()))


def gains() -> None:
    """Sets the best setting that `explain` has tried against whole runs with that setting."""

    def row(job: Job) -> list[str]:
        found = job.tried("explain")
        advised, tried = (
            {x["change"]: x[gain] for x in found[kind] if " " not in x["change"]}  # one setting
            for kind, gain in [("advice", "speedup"), ("trials", "screened")]
        )
        gains = advised or tried
        if not gains:
            return [job.name, "nothing was tried"]
        change = max(gains, key=gains.__getitem__)
        name, value = change.split("=")
        more = job.workers_option.format(value) if name == "num_workers" else f"--{name} {value}"
        rates = Counter[str]()
        for side in ["", more, more, ""] * (PAIRS // 2):
            rates[side] += job.own_figures(side)["rate"]
        figures = gains[change], rates[more] / rates[""], gains[change] * rates[""] / rates[more]
        return [job.name, change, *(f"{x:.2f}" for x in figures), f"{found['seconds']:.0f} s"]

    titles = ["job", "change", "measured", "whole runs", "ratio", "of the budget"]
    print_table(titles, map(row, _jobs()))


def edits() -> None:
    still, kept = "--edit no-epochs", "--persistent_workers True"
    corrupting = [
        *(
            ("", f"--edit {x}")
            for x in ("scale", "label", "half", "no-noise", "fewer", "no-epochs")
        ),
        *(("", f"--edit {x}") for x in ("unshuffled", "one-seed")),
        ("--num_workers 0", "--num_workers 0 --edit cache"),  # new workers would have new caches
        ("", kept),
        ("--edit own-generator --num_workers 0", "--edit own-generator"),
    ]
    harmless = [
        *(("", f"--edit {x}") for x in ("cache-and-copy", "tensors", "pinned")),
        *(("", x) for x in ("--num_workers 0", "--num_workers 3", "--prefetch_factor 8")),
        *(("", x) for x in ("--load 0", "--width 64", "--threads 2")),
        (still, f"{still} {kept}"),
    ]

    def verdict(sides: tuple[str, str]) -> str:
        jobs = (_ours("", f"--num_workers 2 {each}") for each in sides)
        plans = [make_plan(make_workload(None, {"job": f"{x.python} {x.arguments}"})) for x in jobs]
        with Trials(Listener()) as trials:
            found = trials.same_data(*map(trials.prepared, plans))
        print(sides, found.how, file=sys.stderr)
        return "the same" if found.is_same else "harmless" if found.is_safe else "corrupting"

    titles = ["the same", "harmless", "corrupting"]
    counts = {
        "corrupts": Counter(map(verdict, corrupting)),
        "is harmless": Counter(map(verdict, harmless)),
    }
    print_table(
        ["the edit", *titles], ([x, *map(y.__getitem__, titles)] for x, y in counts.items())
    )


def gate() -> None:
    (script := WORK / "gated.py").write_text(GATED)
    job = f"OPENBLAS_NUM_THREADS=1 {sys.executable} {script}"

    def row(case: str) -> list[object]:
        found, seconds = [], []
        for _ in range(GATE_TRIES):
            start, other = time.perf_counter(), {"job": f"{job} {case}"}
            options = {"job": f"{job} usual", "fetch": f"{script}:get_batch", "batch_size": 64}
            found.append(dbthroughput.compare(**options, candidate_options=other))
            seconds.append(time.perf_counter() - start)
            print(case, found[-1].verdict, found[-1].ratio, seconds[-1], file=sys.stderr)
        verdicts = Counter(each.verdict for each in found)
        return [
            case,
            *(verdicts[verdict] for verdict in ("pass", "inconclusive", "regression")),
            f"{statistics.median(each.ratio for each in found):.3f}",
            f"{statistics.median(seconds):.0f}, {max(seconds):.0f}",
        ]

    titles = ["case", "pass", "inconclusive", "regression", "median ratio", "seconds: median, most"]
    print_table(titles, map(row, os.environ.get("CASES", "identical slower").split()))
