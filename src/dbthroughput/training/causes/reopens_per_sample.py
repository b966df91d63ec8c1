"""A loader opens the same file or database again for each sample. It is a case of `repeated-work`.

The job is tried with the file kept open in each process.
"""

from collections import Counter
from pathlib import Path

from dbthroughput.training.causes.opened_before_fork import OPENING_ONCE
from dbthroughput.training.causes.repeated_work import COPY_FIRST, recurs, repeats_of, what_to_cache
from dbthroughput.training.messages import WhatIf
from dbthroughput.training.profile import Place, Site, SiteKey, Span
from dbthroughput.training.symptoms import Finding, Fix, Symptoms, share_of

_MIND = "sample = numpy.array(self.file[i])  # a copy, or sample /= 255 would pile up"


def find(symptoms: Symptoms) -> Finding | None:
    sites = symptoms.profile.sites
    keys = (key for key, site in sites.items() if _opens_again(symptoms, site))
    costs = {key: _spans_of(symptoms, key) for key in keys}
    if not (key := max(costs, key=lambda x: (share_of(costs[x]), x.function), default=None)):
        return None
    paths = Counter(each.path for each in sites[key].observations if each.path)
    name = Path(paths.most_common(1)[0][0]).name if len(paths) == 1 else "the same few files"
    what = f"opens {name} again for every {'sample' if symptoms.loader else 'batch'}"
    cached = tuple(what_to_cache(symptoms, key))
    fix = Fix(
        f"Open it once in each {'worker' if symptoms.workers else 'process'}. {COPY_FIRST}",
        (*OPENING_ONCE, _MIND),
        WhatIf(label=f"{name} kept open", cached=cached) if cached else None,
    )
    return symptoms.finding(what, costs[key], fix, Place(key.file, key.line))


def _opens_again(symptoms: Symptoms, site: Site) -> bool:
    """Returns whether it opens the same files again. One file for each sample is no fault."""
    repeats = repeats_of(site, [each.path for each in site.observations])
    return 2 * site.costly_runs >= site.runs and recurs(symptoms, site, repeats)


def _spans_of(symptoms: Symptoms, key: SiteKey) -> list[Span]:
    """Returns the spans of the line, of closing, and of the library, which may index a handle."""
    package = key.function.partition(".")[0] + "."
    return [
        span
        for span in symptoms.spans
        if symptoms.place_of_span(span) == key[:2]
        or symptoms.is_under(span, r"\.(close|__exit__)$")
        or any(name.startswith(package) for name in symptoms.calls(span)[:1])
    ]
