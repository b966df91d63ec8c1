"""A loader waits for a disk, a network file system or a server.

More reads must be under way at once, or the data must be closer.
"""

from dbthroughput.training.hotspots import wait_of
from dbthroughput.training.symptoms import Finding, Fix, Symptoms, grouped, share_of

_FIX = Fix(
    "Read with more workers or threads, copy the data to a local disk, or pack its files.",
    ("# Each thread needs its own handle:", "samples = list(pool.map(read, indexes))"),
)


def find(symptoms: Symptoms) -> Finding | None:
    waits = {x: wait_of(symptoms, x) for x in symptoms.spans if x.storage + x.waiting}
    # A line that mostly works waits now and then for the GIL, whatever it calls.
    by_line = grouped(symptoms.spans, symptoms.place_of_span).values()
    idle = {x for own in by_line if sum(x.cpu for x in own) < share_of(own) / 2 for x in own}
    spans = [
        x
        for x, kind in waits.items()
        if x.storage or (x in idle and kind in ("storage", "network"))
    ]
    if not spans:
        return None
    over_network = share_of(x for x in spans if waits[x] == "network") > share_of(spans) / 2
    return symptoms.finding(
        f"waits for {'the network' if over_network else 'storage'}", spans, _FIX
    )
