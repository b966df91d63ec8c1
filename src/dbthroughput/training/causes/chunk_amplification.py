"""A whole HDF5 or Zarr chunk, or a Parquet row group, is read for the sake of one sample. It is a
case of `discarded-work`.

A copy with smaller chunks or row groups reads less.
"""

from dbthroughput.training.causes.discarded_work import describe, wasteful
from dbthroughput.training.profile import Line
from dbthroughput.training.symptoms import Finding, Fix, Symptoms
from dbthroughput.training.thresholds import LEAST_WASTE

_CHUNKS = Fix(
    "Store it with a chunk for each sample.",
    (
        "# Write the array again, into a new file, with its attributes and its compression:",
        "chunks = (1, *array.shape[1:])",
    ),
)
_ROW_GROUPS = Fix(
    "Write the file with smaller row groups.",
    (
        "# Write a new file, and give the script that. It may be larger.",
        "pyarrow.parquet.write_table(table, new_path, row_group_size=64)",
    ),
)


def find(symptoms: Symptoms) -> Finding | None:
    spans, kept = wasteful(symptoms), LEAST_WASTE * symptoms.profile.batch.values

    def reads_too_much(line: Line) -> bool:
        """Returns whether it reads whole chunks, and gets only a small part of them."""
        return line.reads_chunks and symptoms.for_a_batch(line.made_values) < kept

    chunks = [span for span in spans if reads_too_much(symptoms.line_of(span))]
    groups = [span for span in symptoms.under(r"\.read_row_groups?$") if span in spans]
    if not (spans := chunks or groups):
        return None
    what = describe(symptoms, spans, f"reads whole {'chunks' if chunks else 'row groups'},")
    return symptoms.finding(what, spans, _CHUNKS if chunks else _ROW_GROUPS)
