"""What it costs a job that `--job` hears of each change to a file."""

import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial

from harness import WORK, compare, print_table

from dbthroughput.training.files.guard import Guard, start_guarded

PROCESSES, TURNS = 5, 40
# For each line of input it trains for 0.1 s, and prints its rate.
JOB = """
import sys, time, numpy, torch
torch.set_num_threads(1)
class Samples(torch.utils.data.Dataset):
    def __len__(self): return 10**9
    def __getitem__(self, index): return {sample}
batches = iter(torch.utils.data.DataLoader(Samples(), 32, num_workers={workers}))
for _ in sys.stdin:
    start, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < 0.1:
        next(batches), {step}
        count += 1
    print(count / seconds, flush=True)
"""
CASES = {
    "Small batches from one worker, and no step": ("torch.ones(64) * 2, index", "None", 1),
    "Two tensors a batch, and no step": ("torch.ones(64), index", "None"),
    "Samples that take 0.2 ms": ("numpy.sort(numpy.random.rand(20_000))[:64], index", "None"),
    "A step of 10 ms that logs to a file": (
        "torch.ones(64), index",
        "time.sleep(0.01), open('log', 'a').write('x')",
    ),
    "A new file for each sample": ("numpy.save(str(index), numpy.ones(64)) or index", "None"),
}


def cost() -> None:
    def turn(job: subprocess.Popen) -> float:
        job.stdin.write(b"\n"), job.stdin.flush()
        return float(job.stdout.readline())

    def ratio(sample: str, step: str, workers: int = 2) -> float:
        """The two jobs take turns, so that drift hits them alike."""
        command = [sys.executable, "-c", JOB.format(sample=sample, step=step, workers=workers)]
        with ExitStack() as stack:
            folders = [stack.enter_context(tempfile.TemporaryDirectory(dir=WORK)) for _ in "ab"]
            starts = [
                partial(subprocess.Popen, command, cwd=x, stdin=-1, stdout=-1) for x in folders
            ]
            stack.callback((guard := Guard()).close)
            jobs = start_guarded(starts[0], guard.connection, "/nowhere"), starts[1]()
            return compare(*(partial(turn, stack.enter_context(x)) for x in jobs), TURNS).ratio

    def row(name: str) -> list[str]:
        ratios = [ratio(*CASES[name]) for _ in range(PROCESSES)]
        return [name, f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]

    print_table(["job", "guarded / alone", "range"], map(row, CASES))
