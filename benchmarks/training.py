"""Reading as training jobs do: shuffled, in parallel and from a cold cache."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness import (
    KEY_SIZE,
    MANY,
    RATIO_TITLES,
    SHAPES,
    SMALL,
    Shape,
    bare_rate,
    baseline_rate,
    compare,
    database,
    on_one_cpu,
    our_rate,
    output_of,
    print_table,
)
from memory_probe import peak_mb

import dbthroughput
from dbthroughput.system import page_cache

# A ratio of two gains rests on four unpinned runs, and is that much noisier.
SCALING_PAIRS = 61


@on_one_cpu()
def shuffle() -> None:
    def row(engine: str, peer: str, peer_rate: Callable[[str, Shape], float]) -> list[object]:
        ours = partial(our_rate, "lmdb", SMALL, engine, order="shuffle")
        return [engine, peer, *compare(ours, partial(peer_rate, "lmdb-get", SMALL)).cells(",.0f")]

    print_table(
        ["engine", "peer", "ours, items/s", "peer, items/s", *RATIO_TITLES],
        [row("native", "C++ `mdb_get`", baseline_rate), row("python", "`txn.get`", bare_rate)],
    )


def scaling() -> None:
    def our_gain(readers: str) -> float:
        return our_rate("lmdb", SMALL, "native", **{readers: 2}) / our_rate("lmdb", SMALL, "native")

    def baseline_gain() -> float:
        alone = baseline_rate("lmdb", SMALL)
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(baseline_rate, ["lmdb"] * 2, [SMALL] * 2)) / alone

    def row(readers: str) -> list[str]:
        gains = compare(partial(our_gain, readers), baseline_gain, SCALING_PAIRS)
        return [f"2 {readers}", *gains.cells(".2f")]

    titles = ["readers", "our gain", "gain of two baselines", *RATIO_TITLES]
    print_table(titles, map(row, ("workers", "threads")))


def cold() -> None:
    def ours(shape: Shape) -> float:
        total = dbthroughput.run(database("minidb", shape), cache="cold", passes=1).summary
        if total.disk_bytes < total.bytes:
            raise SystemExit("the run was not cold")
        return total.bytes_per_second / 1e6

    def fio(shape: Shape) -> float:
        path = database("minidb", shape)
        page_cache.evict([path])
        job = ["--name=cold", "--readonly", "--rw=read", "--bs=1M", "--direct=0", "--invalidate=0"]
        report = json.loads(output_of("fio", *job, f"--filename={path}", "--output-format=json"))
        return report["jobs"][0]["read"]["bw_bytes"] / 1e6

    print_table(
        ["records", "native, MB/s", "fio, MB/s", *RATIO_TITLES],
        (
            [shape, *compare(partial(ours, shape), partial(fio, shape)).cells(",.0f")]
            for shape in (MANY, *SHAPES[1:])
        ),
    )


def shuffle_memory() -> None:
    def row(workers: int) -> list[object]:
        flags = [database("lmdb", MANY), "--workers", workers, "--duration", "1s"]
        shuffled, in_order = peak_mb("run", *flags, "--order", "shuffle"), peak_mb("run", *flags)
        beyond_key = (shuffled - in_order) * 1e6 / MANY.records - KEY_SIZE
        return [workers, f"{shuffled:.0f}", f"{in_order:.0f}", f"{beyond_key:.1f}"]

    titles = ["workers", "shuffled, MB", "sequential, MB", "bytes a record beyond its key"]
    print_table(titles, map(row, (1, 4)))
