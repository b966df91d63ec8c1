"""A DataLoader starts its workers again for each epoch, which weighs where epochs are short.

Workers that persist start once. That is not tried, since it is safe only if the script leaves the
dataset alone between epochs, and a trial does not run that part of the script.
"""

from dbthroughput.analysis.symptoms import Finding, Fix, Symptoms
from dbthroughput.units import format_seconds

_FIX = Fix(
    "Make the epochs longer, or keep the workers if nothing changes the dataset between epochs.",
    (
        "# With persistent_workers=True, each worker keeps the dataset as it was in the first",
        "# epoch. It never sees set_epoch, a new sample of the rows, or any other change to it.",
    ),
)


def find(symptoms: Symptoms) -> Finding | None:
    if not symptoms.restart_share:
        return None
    what = (
        f"starts its workers again for each epoch of {format_seconds(symptoms.pass_seconds or 0)}, "
        f"whose first batch takes {format_seconds(symptoms.start_seconds)}"
    )
    return Finding(what, symptoms.place, symptoms.restart_share, _FIX)
