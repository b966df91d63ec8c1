"""A shuffled row is costly to fetch: a whole chunk is decoded for it, or its format seeks slowly.

Smaller chunks and another format are tried on a temporary copy of the first rows.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence, Relayout
from dbthroughput.backends.database import amplification
from dbthroughput.backends.rows.format import Chunking, RowFormat, RowWriting

_WORTH_CHANGING, _LEAST_WASTE = 0.25, 4
_MOST_CHUNKS = 200_000  # listing more takes a loader long, and Zarr has a file for each
_SLOW_ROW_SECONDS, _SECONDS_FOR_A_BYTE = 20e-6, 0.2e-9  # Arrow takes a third of this


def changes(evidence: Evidence) -> Iterator[Change]:
    workload = evidence.workload
    is_open_to_it = workload.shuffles_records and workload.read == "records"
    has_rows = isinstance(evidence.format, RowFormat) and not workload.option.get("column")
    is_local = not evidence.result.summary.remote
    if not (is_open_to_it and has_rows and is_local and evidence.reading_share > _WORTH_CHANGING):
        return
    format, own, layout = evidence.format, evidence.result.database.type or "", evidence.layout
    row_bytes = max(1, sum(each.row_bytes for each in layout))
    if isinstance(format, RowWriting) and (amplification(layout) or 0) >= _LEAST_WASTE:
        records = evidence.result.database.records or 0
        per_part = records // max(1, evidence.result.database.parts)
        rows = max(int(format.small_chunk_bytes // row_bytes), 1, per_part // _MOST_CHUNKS)
        # Without compression, HDF5 and Arrow find a row without any chunks.
        plain = Chunking(rows if format.needs_chunks else None, "none")
        yield _change(own, plain, "layout")
        if any(each.compression for each in layout) and format.small_chunk_bytes:
            yield _change(own, Chunking(rows, format.quick_compression), "compressed layout")
    total = evidence.result.summary
    seconds = evidence.reading_share * total.cpu_seconds / total.items
    is_slow = seconds > _SLOW_ROW_SECONDS + _SECONDS_FOR_A_BYTE * row_bytes
    if own != "arrow" and is_slow:
        yield _change("arrow", Chunking(), "format")


def _change(type_name: str, chunking: Chunking, family: str) -> Change:
    relayout = Relayout(type_name, chunking)
    return Change(f"a copy with {' '.join(relayout.flags)}", {}, family, relayout=relayout)
