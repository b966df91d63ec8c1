"""Whether a held cache, and cold advice, agree with whole epochs."""

import json
import random
import shlex
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import starmap
from pathlib import Path

import lmdb
from bare_gets import keys_of
from harness import DBTHROUGHPUT, WORK, Shape, database, output_of, print_table
from prefetching import LARGE

import dbthroughput
from dbthroughput.system import page_cache
from dbthroughput.system.machine import memory_bytes
from dbthroughput.system.usage import storage_use

THREADS, TIMES_THE_MEMORY = 8, 1.6
TRIES, BUDGET_SECONDS = 3, 20


def _second_epoch(path: Path, readahead: str) -> tuple[float, float]:
    """Returns the cached share, and the bytes fetched for an item, of a bare shuffled loop."""
    keys, files = keys_of(str(path)), [path / "data.mdb"]
    page_cache.evict(files)
    with lmdb.open(str(path), readonly=True, lock=False, readahead=readahead == "on") as store:

        def read(first: int) -> int:
            with store.begin() as transaction:
                return sum(len(transaction.get(key)) for key in keys[first::THREADS])

        for _ in range(2):
            random.shuffle(keys)
            before = storage_use()[0]
            with ThreadPoolExecutor(THREADS) as threads:
                sum(threads.map(read, range(THREADS)))
        return page_cache.cached_fraction(files), (storage_use()[0] - before) / len(keys)


def held() -> None:
    records = round(TIMES_THE_MEMORY * memory_bytes() / LARGE.value_size, -4)
    huge = database("lmdb", Shape(int(records), LARGE.value_size))

    def row(readahead: str) -> list[object]:
        share, real = _second_epoch(huge, readahead)
        page_cache.evict([huge / "data.mdb"])
        options = {"order": "shuffle", "threads": THREADS, "readahead": readahead, "passes": 2}
        total = dbthroughput.run(database("lmdb", LARGE), cache=f"{share:.1%}", **options).summary
        ours = total.disk_bytes / total.items
        shares = [f"{each:.1%}" for each in (share, total.held_fraction)]
        return [readahead, *shares, f"{real:,.0f}", f"{ours:,.0f}", f"{ours / real:.2f}"]

    titles = ["readahead", "really cached", "held", "real, B an item", "held, B an item", "ratio"]
    print_table(titles, map(row, ["on", "off"]))
    shutil.rmtree(huge)


def _scattered() -> Path:
    if not (path := WORK / "scattered.lmdb").exists():
        source = random.Random(0)
        with lmdb.open(str(path), map_size=1 << 32) as store, store.begin(write=True) as writing:
            for _ in range(15_000):
                writing.put(source.randbytes(16).hex().encode(), source.randbytes(30_000))
    return path


def advice() -> None:
    def row(name: str, path: Path, order: str) -> list[object]:
        flags = [
            "--cache",
            "cold",
            "--order",
            order,
            "--budget",
            BUDGET_SECONDS,
            "--format",
            "json",
        ]
        tries, commands = Counter[str](), {}
        for _ in range(TRIES):
            for each in json.loads(output_of(DBTHROUGHPUT, "explain", path, *flags))["advice"]:
                tries[each["change"]] += 1
                commands[each["change"]] = shlex.split(each["command"])[1:]
        again = ["--passes", 1, "--pairs", 7, "--tolerance", "99%", "--format", "json"]
        ratios = {
            change: json.loads(output_of(DBTHROUGHPUT, *words, *again))["ratio"]
            for change, words in commands.items()
        }
        found = "; ".join(f"`{change}` ({n}): {ratios[change]:.2f}" for change, n in tries.items())
        return [name, order, found or "none", sum(n for x, n in tries.items() if ratios[x] <= 1)]

    cases = [
        ("15,000 x 30,000 B, scattered", _scattered(), "sequential"),
        *(
            (x, database("lmdb", x), "shuffle")
            for x in (Shape(100_000, 3_082), Shape(3_000, 110_000))
        ),
    ]
    titles = ["records", "order", "advice (tries): its gain over whole passes", "contradicted"]
    print_table(titles, starmap(row, cases))
