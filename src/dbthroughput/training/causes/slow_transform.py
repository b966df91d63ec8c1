"""One transform takes much of a sample's time.

Nothing is tried, since only you know what the model needs of it.
"""

from dbthroughput.training.hotspots import hotspot_of
from dbthroughput.training.symptoms import Finding, Fix, Symptoms, grouped


def find(symptoms: Symptoms) -> Finding | None:
    """Finds an object that the user's code calls, or a line from array to array."""
    for (_, transform), spans in grouped(symptoms.spans, symptoms.row_of).items():
        line, hotspot = symptoms.line_of(spans[0]), hotspot_of(symptoms, spans)
        if (transform or (line.takes_arrays and line.shape)) and not hotspot.waits_for:
            name = hotspot.name.rpartition(".")[2]
            fix = Fix(
                f"Run {name} once ahead if it is not random, on smaller samples, or on the GPU.",
                (
                    f"# If {name} takes tensors. Where it is random, a batch then gets one draw.",
                    "batch = transform(batch.to(device, non_blocking=True))",
                ),
            )
            return symptoms.finding(f"runs the transform {name}", spans, fix)
    return None
