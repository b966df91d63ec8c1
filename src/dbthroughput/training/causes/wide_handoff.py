"""Workers hand over batches of very many small objects, or of floats that were bytes.

A few arrays, of the narrowest type, cross between processes far more quickly.
"""

from dbthroughput.training.profile import Span
from dbthroughput.training.symptoms import Finding, Fix, Symptoms, share_of
from dbthroughput.training.thresholds import MANY_ARRAYS, MANY_BYTES, MANY_OBJECTS, MUCH
from dbthroughput.units import format_bytes

_WIDENING = r"\.collate$|\.(astype|float|div_?|stack|to_tensor)$|\.ToTensor\."
_AS_BYTES = (
    "# Have the dataset return uint8. Whatever it did to the floats must move to the loop too:",
    "batch = batch.to(device, non_blocking=True).float() / 255",
)
_AS_ARRAYS = (
    "# Have collate_fn return a few arrays, such as the values end to end and their lengths.",
)


def find(symptoms: Symptoms) -> Finding | None:
    batch, share = symptoms.profile.batch, _handoff_share(symptoms)
    if not symptoms.workers:
        return None
    if batch.arrays >= MANY_ARRAYS:
        fix = Fix("Hand over fewer and larger arrays.", _AS_ARRAYS)
        what = f"hands over about {batch.arrays:,.0f} separate arrays in each batch"
        return Finding(what, symptoms.place, share, fix)
    if (objects := batch.numbers + batch.objects) >= MANY_OBJECTS:
        what = f"hands over about {objects:,.0f} Python objects in each batch"
        return Finding(what, symptoms.place, share, Fix("Put them into arrays.", _AS_ARRAYS))
    if batch.float_bytes >= MANY_BYTES and symptoms.profile.has_few_values:
        spans = symptoms.under(_WIDENING) + _operators(symptoms)
        own = [span for span in spans if any(frame.is_users for frame in span.stack)]
        what = f"turns bytes into floats, and hands over {format_bytes(batch.bytes)} a batch"
        share = min(symptoms.waiting, share + symptoms.cost(share_of(set(spans))))
        if share < MUCH * symptoms.waiting:  # nearly every loader of images does it
            return None
        fix = Fix("Hand over the bytes, and convert them on the GPU.", _AS_BYTES)
        return Finding(what, symptoms.place_of(own), share, fix, spans)
    return None


def _operators(symptoms: Symptoms) -> list[Span]:
    """Returns the time of operators on the lines that convert, such as a division by 255."""
    lines = {symptoms.place_of_span(span) for span in symptoms.under(_WIDENING)}
    return [
        x for x in symptoms.spans if x.stack[-1].is_users and symptoms.place_of_span(x) in lines
    ]


def _handoff_share(symptoms: Symptoms) -> float:
    """Returns what the workers' own work leaves of the waiting."""
    own_work = symptoms.busy * (1 - symptoms.profile.share("queued_seconds"))
    return max(0, min(symptoms.waiting, 1 - own_work) - symptoms.restart_share)
