"""Simulated accelerators against a real loop, whose processes meet at a barrier after each step."""

import multiprocessing
import random
import time
from collections.abc import Iterator
from itertools import product, starmap
from typing import Any

from harness import HERE, print_table

import dbthroughput

STEP_SECONDS, BATCHES = 0.02, 200


class Uneven:
    """Most batches come quickly, and one in twenty takes six steps."""

    def __init__(self, rank: int) -> None:
        self._seconds = random.Random(rank).choices([0.003, 0.12], [19, 1], k=BATCHES)

    def __len__(self) -> int:
        return BATCHES

    def __getitem__(self, index: int) -> int:
        time.sleep(self._seconds[index])
        return index


def generator(path: str, rank: int) -> Iterator[list[str]]:
    return ([str(index)] for index in Uneven(rank))


def data_loader(path: str, rank: int) -> Any:
    from torch.utils.data import DataLoader

    return DataLoader(Uneven(rank), num_workers=1, collate_fn=list)


def _train(make: Any, rank: int, barrier: Any, shares: Any) -> None:
    batches, start, stepping = iter(make("", rank)), 0.0, 0.0
    for _ in batches:
        if not start:  # the wait for the first batch is left out
            barrier.wait()
            start = time.perf_counter()
        before = time.perf_counter()
        time.sleep(STEP_SECONDS)
        stepping += time.perf_counter() - before
        barrier.wait()
        end = time.perf_counter()
    shares.put(stepping / (end - start))


def synchronised() -> None:
    def row(make: Any, count: int) -> list[object]:
        barrier, shares = multiprocessing.Barrier(count), multiprocessing.SimpleQueue()
        jobs = [
            multiprocessing.Process(target=_train, args=(make, rank, barrier, shares))
            for rank in range(count)
        ]
        for job in jobs:
            job.start()
        real = sum(shares.get() for _ in jobs) / count
        for job in jobs:
            job.join()
        options = {"workers": count, "step_time": STEP_SECONDS, "passes": 1}
        ours = dbthroughput.run(HERE, loader=f"{__file__}:{make.__name__}", **options)
        name = "a generator" if make is generator else "a `DataLoader` with one worker"
        busy = ours.summary.utilisation
        return [name, count, f"{real:.1%}", f"{busy:.1%}", f"{100 * (busy - real):+.1f}"]

    titles = ["loader", "accelerators", "real loop", "ours", "points"]
    print_table(titles, starmap(row, product([generator, data_loader], [1, 2, 8])))
