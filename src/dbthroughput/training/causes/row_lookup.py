"""Each sample is looked up in a pandas frame, which builds a Series for it. It is a case of
`per-sample-indexing`.

Arrays that are taken from the frame once are far quicker to index.
"""

from dbthroughput.training.causes.per_sample_indexing import tiny_calls
from dbthroughput.training.symptoms import Finding, Fix, Symptoms

_FIX = Fix(
    "Take the columns as arrays once, and index those.",
    (
        "# Do this wherever the frame is set or resampled, or the arrays will go stale:",
        "self.values = frame[columns].to_numpy()",
        "# In __getitem__, copy the row, so that a later change leaves the array alone:",
        "row = self.values[i].copy()",
    ),
)


def find(symptoms: Symptoms) -> Finding | None:
    spans = [span for span in tiny_calls(symptoms) if symptoms.is_under(span, r"^pandas\.core\.")]
    return (
        symptoms.finding("looks up each sample in a pandas frame", spans, _FIX) if spans else None
    )
