"""A DataLoader makes many tiny calls for each sample, such as to index or to mask a small array.

Doing that once for a whole batch spares most of them.
"""

from dbthroughput.training.profile import Span, own_place
from dbthroughput.training.symptoms import Finding, Fix, Symptoms, largest
from dbthroughput.training.thresholds import LARGE_BATCH, MOST, SMALL_SAMPLE

_FIX = Fix(
    "Do that once for a whole batch.",
    (
        "# In the dataset, with a collate_fn that returns what it gets. Each row must still get",
        "# its own random draws, and no row may depend on another.",
        "def __getitems__(self, indexes):",
        "    return transform(self.x[indexes]), self.y[indexes]",
    ),
)


def find(symptoms: Symptoms) -> Finding | None:
    size, batch = symptoms.batch_size, symptoms.profile.batch
    if not (symptoms.loader and size >= LARGE_BATCH and 0 < batch.values < size * SMALL_SAMPLE):
        return None
    spans = tiny_calls(symptoms)
    own = largest((span for span in spans if own_place(span.stack)), symptoms.row_of)
    what = f"makes many tiny calls for each of a batch's {size:,.0f} samples"
    return symptoms.finding(what, spans, _FIX, symptoms.place_of(own)) if spans else None


def tiny_calls(symptoms: Symptoms) -> list[Span]:
    """Returns the spans that work on arrays or in a library, in tiny steps.

    PyTorch's own fetching and stacking counts too. Opening a file for each sample does not, since
    that cannot be done at once.
    """
    sites = symptoms.profile.sites.items()
    opening = {key[:2] for key, site in sites if any(each.path for each in site.observations)}

    def is_tiny(span: Span) -> bool:
        line, place = symptoms.line_of(span), own_place(span.stack)
        has_arrays = line.takes_arrays or line.shape or "-packages/" in span.stack[-1].file
        is_tiny = has_arrays and line.tiny_seconds > MOST * line.seconds and place not in opening
        return 2 * span.cpu > span.share and bool(is_tiny or not place)

    return list(filter(is_tiny, symptoms.spans))
