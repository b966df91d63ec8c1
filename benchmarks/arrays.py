"""The formats of rows: against their libraries, prefetched, relaid, and at ten times the size."""

import gzip
import json
import os
import shlex
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import (
    DBTHROUGHPUT,
    HERE,
    RATIO_TITLES,
    WORK,
    compare,
    on_one_cpu,
    output_of,
    print_table,
)
from memory_probe import peak_mb

import dbthroughput
from dbthroughput.system import page_cache

sys.path.append(str(HERE.parent / "tests"))
from support import rows

Arrays = dict[str, np.ndarray]


def images(count: int = 20_000) -> Arrays:
    """Smooth, so that they compress about as well as photographs."""
    steps = np.random.default_rng(0).integers(-2, 3, (count, 32, 32, 3), np.int8)
    return {"image": (steps.cumsum(2, np.int8) + 100).astype(np.uint8), "label": np.arange(count)}


def tokens(count: int = 30_000) -> Arrays:
    return {"tokens": (np.random.default_rng(0).zipf(1.2, (count, 1024)) % 50_000).astype("u2")}


def _chosen(names: Iterable[str]) -> list[str]:
    """FORMATS in the environment may name some, with commas."""
    return [name for name in names if name in os.environ.get("FORMATS", name).split(",")]


def _made(name: str, write: Callable[[Path], object]) -> Path:
    if not (path := WORK / name).exists():
        write(path)
    return path


def _groups(path: Path) -> None:
    rows.write_hdf5(path, {f"{n}/{x}": y[n] for x, y in images(2000).items() for n in range(2000)})


def _delta(path: Path) -> None:
    cells = [each.tobytes() for each in images(5000)["image"]]
    rows.deltalake.write_deltalake(path, pa.table({"image": cells, "label": range(5000)}))


def _text(path: Path, compress: Callable[[bytes], bytes] = bytes) -> None:
    words = np.array([f"word{n}" for n in range(50_000)], object)[tokens(20_000)["tokens"][:, :200]]
    rows.write_jsonl(
        path,
        {"text": np.array(list(map(" ".join, words)), object), "id": np.arange(20_000)},
        compress,
    )


_BARE = {"type": "tokens", "option": {"dtype": "uint16", "length": "1024"}}
# By the loop of bare_rows.py: the file's name, how it is written, and our options.
_SUBJECTS = {
    "arrow": ("images.arrow", lambda x: rows.write_arrow(x, images(), pa.ipc.new_stream, 1000), {}),
    "hdf5": ("images.h5", lambda x: rows.write_hdf5(x, images()), {}),
    "hdf5 gzip": ("gzip.h5", lambda x: rows.write_hdf5(x, images(), 16, compression="gzip"), {}),
    "hdf5 groups": ("groups.h5", _groups, {}),
    "npy": ("images.npy", lambda x: rows.write_npy(x, images()["image"]), {}),
    "megatron": ("megatron.bin", lambda x: rows.write_megatron(x, list(tokens()["tokens"])), {}),
    "windows": ("bare.bin", lambda x: tokens()["tokens"].tofile(x), _BARE),
    "jsonl": ("text.jsonl", _text, {}),
    "jsonl gzip": ("text.jsonl.gz", partial(_text, compress=rows.gzip.compress), {}),
    "zarr": ("images.zarr", lambda x: rows.write_zarr(x, images(), 64, 3), {}),
    "delta": ("images.delta", _delta, {}),
}


def _rate(path: Path, seconds: float = 0.5, **options: object) -> float:
    timing = {"cache": "warm", "warmup": 0.3, "duration": seconds}
    return dbthroughput.run(path, **timing | options).summary.items_per_second


def _bare_rate(loop: str, path: Path, order: str, seconds: float = 0.5) -> float:
    return float(
        output_of(
            sys.executable,
            HERE / "bare_rows.py",
            loop.split()[-1] if "groups" in loop else loop.split()[0],
            path,
            order,
            seconds,
        )
    )


@on_one_cpu()
def libraries() -> None:
    def row(loop: str, order: str) -> list[object]:
        name, write, options = _SUBJECTS[loop]
        path = _made(name, write)
        sides = partial(_rate, path, order=order, **options), partial(_bare_rate, loop, path, order)
        return [loop, order, *compare(*sides, pairs=5).cells(",.0f")]

    cases = [
        (x, y)
        for x in _chosen(_SUBJECTS)
        for y in ("sequential", "shuffle")
        if (x, y) != ("jsonl gzip", "shuffle")
    ]
    print_table(["format", "order", "ours", "its library", *RATIO_TITLES], (row(*x) for x in cases))


def prefetch() -> None:
    noise = partial(np.random.default_rng(0).integers, 0, 256, (20_000, 100_000), np.uint8)
    path = _made("large.npy", lambda x: rows.write_npy(x, noise()))

    def ours(**options: object) -> float:
        cold = {
            "cache": "cold",
            "order": "shuffle",
            "prefetch": 32,
            "report_interval": 1600,
            "repeat": 1,
        }
        return dbthroughput.run(path, **cold, **options).summary.items_per_second

    def theirs() -> float:
        page_cache.evict([path])
        return _bare_rate("npy", path, "cold", 1600)

    print_table(
        ["--prefetch 32", "numpy.memmap", *RATIO_TITLES], [compare(ours, theirs, 7).cells(",.0f")]
    )


def _convert(source: Path, copy: Path, *flags: object) -> Path:
    shutil.rmtree(copy, ignore_errors=True) if copy.is_dir() else copy.unlink(missing_ok=True)
    output_of(DBTHROUGHPUT, "convert", source, copy, *flags)
    return copy


def layouts() -> None:
    """The sweep keeps the format, and so does the advice that it is compared with."""
    faulty = {
        "hdf5": _made(
            "coarse.h5", lambda x: rows.write_hdf5(x, images(), 1000, compression="gzip")
        ),
        "zarr": _made("coarse.zarr", lambda x: rows.write_zarr(x, images(), 2000, 3)),
        "parquet": _made(
            "coarse.parquet",
            lambda x: _convert(_made(*_SUBJECTS["hdf5"][:2]), x, "--to-type", "parquet"),
        ),
    }

    def row(name: str) -> list[object]:
        source, shuffled = faulty[name], partial(_rate, order="shuffle")
        found = json.loads(
            output_of(
                DBTHROUGHPUT,
                "explain",
                source,
                "--order",
                "shuffle",
                "--cache",
                "warm",
                "--format",
                "json",
            )
        )
        advice = next(x for x in found["advice"] if f"--to-type {name}" in x["command"])
        flags = shlex.split(advice["command"])[4:]
        advised = _convert(source, WORK / f"advised.{name}", *flags)
        rates = {}
        for count in (1, 4, 16, 64):
            for compression in ("none", "lz4", "zstd"):
                own = "--to-type", name, "--chunk-rows", count, "--compression", compression
                limit = ["--limit", 4000] * (name == "zarr")  # which is slow to write
                copy = _convert(source, WORK / f"swept.{name}", *own, *limit)
                rates[own] = statistics.median(shuffled(copy, 0.3) for _ in range(3))
        best = _convert(source, WORK / f"swept.{name}", *(chosen := max(rates, key=rates.get)))
        ratio = compare(partial(shuffled, advised), partial(shuffled, best), pairs=7)
        size = sum(x.stat().st_size for x in [advised, *advised.rglob("*")] if x.is_file())
        gain = ratio.ours / shuffled(source, 2)
        promises = [f"{advice['speedup']:.0f}; {gain:.0f}", f"{advice['size_bytes'] / size:.2f}"]
        return [
            name,
            " ".join(flags[4:]),
            *promises,
            " ".join(map(str, chosen[2:])),
            *ratio.cells(",.0f"),
        ]

    titles = [
        "format",
        "advised",
        "gain: promised; measured",
        "size: promised / real",
        "best of the sweep",
    ]
    print_table([*titles, "advised rate", "best rate", *RATIO_TITLES], map(row, _chosen(faulty)))


def _time_and_memory(*words: object) -> tuple[float, float]:
    started = time.perf_counter()
    peak = peak_mb(*words)
    return time.perf_counter() - started, peak


def growth() -> None:
    writers = {
        "arrow": lambda x, y: rows.write_arrow(x, y, rows=1000),
        "hdf5": lambda x, y: rows.write_hdf5(x, y, 64, compression="lzf"),
        "numpy": rows.write_npy,
        "zarr": lambda x, y: rows.write_zarr(x, y, 256, 3),
        "jsonl": lambda x, y: rows.write_jsonl(
            x, {"label": y["label"], "row": y["image"][:, 0, :, 0]}
        ),
    }

    def row(name: str) -> list[object]:
        figures = []
        for count in (20_000, 200_000):
            path = _made(f"{count}.{name}", lambda x, count=count: writers[name](x, images(count)))
            copy = WORK / "grown"
            shutil.rmtree(copy) if copy.is_dir() else copy.unlink(missing_ok=True)
            copying = "convert", path, copy, "--to-type", name.replace("jsonl", "arrow")
            figures.append(
                [*_time_and_memory("run", path, "--passes", 1), *_time_and_memory(*copying)]
            )
        return [name, *(f"{large / small:.2f}" for small, large in zip(*figures, strict=True))]

    print_table(
        ["200k rows / 20k", "run: time", "memory", "convert: time", "memory"], map(row, writers)
    )


_COPIES = {
    "lmdb": ("lmdb", []),
    "npy": ("numpy", []),
    "arrow": ("arrow", []),
    "hdf5": ("hdf5", []),
    "hdf5, lz4 chunks of 4": ("hdf5", ["--chunk-rows", 4, "--compression", "lz4"]),
    "parquet": ("parquet", []),
    "parquet, groups of 8": ("parquet", ["--chunk-rows", 8]),
    "zarr": ("zarr", []),
    "zarr, chunks of 8": ("zarr", ["--chunk-rows", 8]),
}


@on_one_cpu()
def choosing() -> None:
    sources = [
        _made(*_SUBJECTS["hdf5"][:2]),
        _made("tokens.h5", lambda x: rows.write_hdf5(x, tokens())),
    ]

    def cells(path: Path) -> list[str]:
        size = sum(x.stat().st_blocks * 512 for x in [path, *path.rglob("*")] if x.is_file())
        rates = (
            statistics.median(
                _rate(path, engine="python", decode="auto", order=order) for _ in range(3)
            )
            for order in ("sequential", "shuffle")
        )
        return [f"{size / 1e6:.0f}", *(f"{float(f'{rate:.2g}'):,.0f}" for rate in rates)]

    def row(name: str) -> list[object]:
        type_name, flags = _COPIES[name]
        copies = (_convert(x, WORK / "chosen", "--to-type", type_name, *flags) for x in sources)
        return [name, *(cell for copy in copies for cell in cells(copy))]

    titles = ["format", "images: MB", "in order", "shuffled", "tokens: MB", "in order", "shuffled"]
    print_table(titles, map(row, _COPIES))


def _as_records(kind: str) -> Callable[[Path, Arrays], object]:
    def write(path: Path, arrays: Arrays) -> None:
        source = rows.write_npz(path.with_suffix(".source"), arrays)
        flags = ["--to-type", kind, *["--renumber"] * (kind == "tfrecord")]
        output_of(DBTHROUGHPUT, "convert", source, path, "--type", "numpy", *flags)

    return write


def _delta_in_groups(path: Path, arrays: Arrays) -> None:
    """By default a larger table would have larger row groups."""
    table = pa.table({name: cells.tolist() for name, cells in arrays.items()})
    settings = rows.deltalake.WriterProperties(max_row_group_size=64, compression="ZSTD")
    rows.deltalake.write_deltalake(path, table, writer_properties=settings)


_COMPRESSED: dict[str, Callable[[Path, Arrays], object]] = {
    "hdf5": partial(rows.write_hdf5, rows=64, compression="gzip"),
    "zarr": rows.write_zarr,
    "parquet": partial(rows.write_parquet_rows, compression="zstd"),
    "arrow": partial(rows.write_arrow, compression="zstd"),
    "npz": partial(rows.write_npz, save=np.savez_compressed),
    "jsonl": partial(rows.write_jsonl, compress=gzip.compress),
    "delta": _delta_in_groups,
    "tar.gz": _as_records("tar"),
    "tfrecord.gz": _as_records("tfrecord"),
    "leveldb": _as_records("leveldb"),
    "rocksdb": _as_records("rocksdb"),
}
_STREAMS = ("npz", "jsonl", "tar.gz", "tfrecord.gz")


@on_one_cpu()
def samples() -> None:
    """A small compressed file, against one that has the same rows 40 times over."""

    def rate(path: Path, order: str) -> float:
        timing = {"cache": "warm", "warmup": 0.1, "duration": 0.3}
        return dbthroughput.run(path, order=order, **timing).summary.items_per_second

    def write(name: str, times: int, path: Path) -> None:
        coarse = {"image": images(256)["image"] // 32, "label": np.arange(256)}  # for Snappy
        _COMPRESSED[name](path, {x: np.concatenate([y] * times) for x, y in coarse.items()})

    def table() -> Iterable[list[str]]:
        for name in _chosen(_COMPRESSED):
            small, large = (
                _made(f"sample-{times}.{name}", partial(write, name, times)) for times in (1, 40)
            )
            for order in ["sequential", "shuffle"][: 1 if name in _STREAMS else 2]:
                found = compare(partial(rate, small, order), partial(rate, large, order), pairs=3)
                yield [name, order, *found.cells(",.0f")]

    print_table(["format", "order", "small", "40 times", *RATIO_TITLES], table())
