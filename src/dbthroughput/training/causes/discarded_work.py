"""A line makes or reads far more than reaches the batch, as where it warps a whole volume before
one patch is cut out, or decodes whole rows for one column.

Selecting first spares the rest.
"""

from collections.abc import Sequence

from dbthroughput.training.profile import Line, Span
from dbthroughput.training.symptoms import Finding, Fix, Symptoms, largest
from dbthroughput.training.thresholds import BYTES_A_SECOND, FEWEST_VALUES, LEAST_WASTE
from dbthroughput.units import format_bytes

_FIX = Fix(
    "Select first, so that it makes only what is needed.",
    (
        "# Crop, slice or pick the columns before the costly call. Leave a margin for a warp.",
        "patch = transform(volume[region])  # and not transform(volume)[region]",
    ),
)


def find(symptoms: Symptoms) -> Finding | None:
    spans = wasteful(symptoms)
    return symptoms.finding(describe(symptoms, spans), spans, _FIX) if spans else None


def wasteful(symptoms: Symptoms, least: float = LEAST_WASTE) -> list[Span]:
    """Returns the spans of the lines that make at least so many times the values of the batch."""
    needed = max(least * symptoms.profile.batch.values, FEWEST_VALUES * symptoms.batch_size)
    return [x for x in symptoms.spans if _made(symptoms, symptoms.line_of(x))[0] >= needed]


def describe(symptoms: Symptoms, spans: Sequence[Span], verb: str = "") -> str:
    line = symptoms.line_of(largest(spans, symptoms.row_of)[0])
    made, size = _made(symptoms, line)[1], symptoms.batch_size
    verb = verb or ("reads" if made == symptoms.for_a_batch(line.read_bytes) else "makes")
    made_text, kept = (format_bytes(round(x / size)) for x in (made, symptoms.profile.batch.bytes))
    each = "sample" if size > 1 else "batch"
    return f"{verb} {made_text} for each {each}, of which {kept} reach the batch"


def _made(symptoms: Symptoms, line: Line) -> tuple[float, float]:
    """Returns the values and the bytes that it makes or reads for a batch."""
    batch = symptoms.profile.batch
    read = line.read_bytes * min(1, batch.values / (batch.bytes or 1)), line.read_bytes
    is_real = line.made_bytes < BYTES_A_SECOND * line.seconds
    values, size = max(read, (line.made_values, line.made_bytes) if is_real else read)
    return symptoms.for_a_batch(values), symptoms.for_a_batch(size)
