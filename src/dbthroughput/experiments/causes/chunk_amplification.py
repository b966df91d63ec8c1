"""A whole HDF5 or Zarr chunk, or a Parquet row group, is read for the sake of one sample.

Chunks of one sample are tried on a temporary copy. Smaller row groups are only suggested.
"""

import math
import os
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from msgspec import structs

from dbthroughput.analysis.fixes import Fix, shown_path
from dbthroughput.analysis.symptoms import Finding, Symptoms, share_of
from dbthroughput.measure.survey import ChunkedRead, RowGroupRead
from dbthroughput.units import format_bytes

_LEAST_WASTE, _SMALLEST_CHUNK, _LARGE_CHUNK = 4, 2048, 32 << 10
_BYTES_A_SECOND = 20e9  # a read that is quicker than this allows has not touched the whole chunk
_MOST_ARRAYS = 8
_READING = r"^h5py\._hl\.dataset\.|^zarr\.core\.(array\.)?Array\."


def find(symptoms: Symptoms) -> Finding | None:
    return _in_chunks(symptoms) or _in_row_groups(symptoms)


def _in_chunks(symptoms: Symptoms) -> Finding | None:
    reads = {(x.path, x.name): x for x in symptoms.sightings(ChunkedRead) if _is_wasteful(x)}
    if not (reads and (spans := symptoms.under(_READING))):
        return None
    worst = max(reads.values(), key=_chunk_bytes)
    if share_of(spans) * symptoms.sample_seconds < _chunk_bytes(worst) / _BYTES_A_SECOND:
        return None
    arrays = list(reads.values())[:_MOST_ARRAYS]
    fix = Fix(
        f"Store it with chunks of {_new_chunks(worst)}.",
        rechunked=tuple(structs.asdict(x) | {"new_chunks": _new_chunks(x)} for x in arrays),
        lines=tuple(_rechunking(arrays)),
        trial="same batches",
    )
    wanted = format_bytes(math.prod(worst.read) * worst.item_bytes)
    what = (
        f"reads a chunk of {format_bytes(_chunk_bytes(worst))} from {Path(worst.path).name} to get "
        f"{wanted} of {worst.name.strip('/') or 'it'}"
    )
    return symptoms.finding(what, spans, fix)


def _chunk_bytes(read: ChunkedRead) -> int:
    return math.prod(read.chunks) * read.item_bytes


def _new_chunks(read: ChunkedRead) -> tuple[int, ...]:
    """Tiny chunks would cost more to find than to read."""
    first, *rest = (1,) * (len(read.shape) - len(read.read)) + read.read
    rows = max(first, _SMALLEST_CHUNK // (math.prod(rest) * read.item_bytes))
    return tuple(map(min, (rows, *rest), read.shape))


def _is_wasteful(read: ChunkedRead) -> bool:
    if not all(read.read) or len(read.read) > len(read.shape):
        return False
    new = _new_chunks(read)
    touched = (math.ceil(x / chunk) * chunk for x, chunk in zip(new, read.chunks, strict=True))
    return _chunk_bytes(read) >= _LARGE_CHUNK and math.prod(touched) >= _LEAST_WASTE * math.prod(
        new
    )


def _rechunking(arrays: Sequence[ChunkedRead]) -> Iterator[str]:
    library = arrays[0].library
    yield "# Run this once, and give the script the copy. Your own data is only read."
    yield f"import {library}, shutil"
    for path in dict.fromkeys(each.path for each in arrays if each.library == library):
        old, new = shown_path(path), shown_path(_free_name(path))
        own = [each for each in arrays if each.path == path]
        yield from (_with_h5py if library == "h5py" else _with_zarr)(old, new, own)


def _with_h5py(old: str, new: str, arrays: Sequence[ChunkedRead]) -> Iterator[str]:
    yield f"shutil.copyfile({old!r}, {new!r})"
    yield f"with h5py.File({old!r}, 'r') as old, h5py.File({new!r}, 'r+') as new:"
    yield f"    for name, chunks in {[(x.name, _new_chunks(x)) for x in arrays]}:"
    yield "        del new[name]"
    yield "        array = new.create_dataset_like(name, old[name], chunks=chunks)"
    yield "        array.attrs.update(old[name].attrs)"
    yield "        for part in old[name].iter_chunks():"
    yield "            array[part] = old[name][part]"


def _with_zarr(old: str, new: str, arrays: Sequence[ChunkedRead]) -> Iterator[str]:
    yield f"shutil.copytree({old!r}, {new!r})"
    yield f"for name, chunks in {[(x.name, _new_chunks(x)) for x in arrays]}:"
    yield f"    old = zarr.open_array({old!r}, path=name, mode='r')"
    yield f"    zarr.from_array({new!r}, name=name, data=old, chunks=chunks, shards=None,"
    yield "                    attributes=dict(old.attrs), overwrite=True)"


def _free_name(path: str) -> str:
    stem, ending = Path(path).with_suffix(""), Path(path).suffix
    names = (f"{stem}.rechunked{number or ''}{ending}" for number in count())
    return next(name for name in names if not os.path.lexists(name))


def _in_row_groups(symptoms: Symptoms) -> Finding | None:
    """A loader that reads in order may keep each group until it has used all its rows."""
    rows = max((each.rows for each in symptoms.sightings(RowGroupRead)), default=0)
    loader = symptoms.loader
    if rows < _LEAST_WASTE or not (loader and loader.shuffles) or loader.dataset == "iterable":
        return None
    fewer = max(1, min(64, rows // 16))
    fix = Fix(
        "Write the file with smaller row groups.",
        lines=(
            "# Run this once, with the name of your file, and give the script the copy.",
            "import pyarrow.parquet as pq",
            f"pq.write_table(pq.read_table(path), path + '.small', row_group_size={fewer})",
        ),
    )
    spans = symptoms.under(r"ParquetFile\.read_row_group")
    return symptoms.finding(f"reads a row group of {rows:,} rows for a sample", spans, fix)
