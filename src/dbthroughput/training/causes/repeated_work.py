"""A costly function or line gets arguments that it had before, and gives the same result. That may
be within an epoch, or once in each, as for all that a sample needs before its first random draw.

The job is tried with those results cached. You can cache them too, or compute them ahead.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dbthroughput.training.messages import Cached, WhatIf
from dbthroughput.training.profile import Site, SiteKey, Span
from dbthroughput.training.source import source_of
from dbthroughput.training.symptoms import Finding, Fix, Symptoms, grouped, share_of
from dbthroughput.training.thresholds import FEW, NOTABLE_SHARE, OFTEN, SLIGHT
from dbthroughput.units import format_bytes

COPY_FIRST = "Copy a kept array before you change it."
_CACHING = (
    "# Once in each process. Copy a result before you change it, or the change will pile up.",
    "if key not in self.cache:",
    "    self.cache[key] = compute(key)",
)
_AHEAD = (
    "# Before the workers start, or once into a file. Draw random numbers only after this part.",
    "self.prepared = [prepare(index) for index in range(len(self))]",
    "sample = augment(self.prepared[index].copy())  # in __getitem__",
)


class Repeats(NamedTuple):
    """How often the same arguments came again."""

    seen: int
    within_an_epoch: int
    in_later_epochs: int
    distinct: float  # about how many different ones an epoch has


def find(symptoms: Symptoms) -> Finding | None:
    profile = symptoms.profile
    pure = {key: repeats_of(x, _arguments(x)) for key, x in profile.sites.items() if _is_pure(x)}
    often = [key for key, x in pure.items() if recurs(symptoms, profile.sites[key], x)]
    found = _finding(symptoms, symptoms.spans, often, lambda key: pure[key].distinct)
    if found and (found.share or 0) >= NOTABLE_SHARE and found.fix.trial not in symptoms.useless:
        return found
    later = [x for x, y in pure.items() if y.within_an_epoch + y.in_later_epochs >= FEW]
    found = _finding(symptoms, profile.spans(), later, None)
    return found and found._replace(is_vague=True)


def repeats_of(site: Site, keys: Sequence[object]) -> Repeats:
    """Counts the repeats among `keys`, of which each observation of the site has one."""
    by_pass = Counter(pair for pair in zip(site.passes, keys, strict=True) if None not in pair)
    seen, pairs = by_pass.total(), sum(count * (count - 1) / 2 for count in by_pass.values())
    within = seen - len(by_pass)
    # As with birthdays, the number of equal pairs tells how many different ones there are.
    chances = sum(count * (count - 1) / 2 for count in Counter(site.passes).values())
    distinct = max(len(set(keys)), chances / pairs) if pairs else float("inf")
    return Repeats(seen, within, len(keys) - len(set(keys)) - within, distinct)


def recurs(symptoms: Symptoms, site: Site, repeats: Repeats) -> bool:
    """Returns whether one epoch needs the same result often."""
    is_often = OFTEN * repeats.within_an_epoch >= repeats.seen or (
        _runs_in_an_epoch(symptoms, site) >= OFTEN * repeats.distinct
    )
    return is_often and repeats.within_an_epoch >= FEW


def what_to_cache(symptoms: Symptoms, key: SiteKey) -> list[Cached]:
    """Returns the functions. One in C, or a class, goes by the name that the line uses."""
    code, names = symptoms.profile.sites[key].code, symptoms.profile.names[key.file]
    if code and code[2] != "__init__":
        return [Cached(key.file, key.line, key.function, code)]
    calls = source_of(key.file).calls_at(key.line, names)
    known = (x for x in calls if x.replace(".", "").isidentifier() and x.split(".")[0] in names)
    return [Cached(key.file, key.line, name) for name in known]


def _arguments(site: Site) -> list[object]:
    return [each.arguments for each in site.observations]


def _is_pure(site: Site) -> bool:
    """Returns whether the same arguments have always given the same result."""
    results = defaultdict(set)
    for each in site.observations:
        if each.result is not None or not each.path:  # or the trace may have ended before it
            results[each.arguments].add(each.result)
    return bool(results) and all(len(own) == 1 and None not in own for own in results.values())


def _runs_in_an_epoch(symptoms: Symptoms, site: Site) -> float:
    """Returns 0 where the length of an epoch is unknown."""
    first_times = sum(each is not None for each in site.passes) / len(site.passes)
    return symptoms.for_a_batch(site.runs * first_times) * (symptoms.stream.facts.batches or 0)


def _outermost(span: Span, keys: Sequence[SiteKey]) -> SiteKey | None:
    """Returns the outermost of those functions in its stack, or else of those lines."""
    functions, lines, caller = [], [], ("", 0)
    for frame in span.stack:
        functions.append(SiteKey(*((frame.file, 0) if frame.is_users else caller), frame.function))
        if frame.is_users:
            lines.append(SiteKey(*(caller := (frame.file, frame.line)), ""))
    return next((key for key in (*functions, *reversed(lines)) if key in keys), None)


def _finding(
    symptoms: Symptoms,
    spans: Sequence[Span],
    keys: Sequence[SiteKey],
    distinct: Callable[[SiteKey], float] | None,
) -> Finding | None:
    """Returns the finding for the costly sites among `keys`, with the size of their results.

    `distinct` gives the number of a site's results, unless each sample has its own.
    """
    groups = grouped(spans, lambda span: _outermost(span, keys)).items()
    costly = {key: own for key, own in groups if key and share_of(own) >= SLIGHT}
    if not costly:
        return None
    size, sites = 0.0, symptoms.profile.sites
    for key in costly:
        count = distinct(key) if distinct else _runs_in_an_epoch(symptoms, sites[key])
        size += count * statistics.mean(each.result_bytes for each in sites[key].observations)
    function = next(iter(costly)).function.removesuffix(".__call__").removesuffix(".forward")
    name = f"{'.'.join(function.split('.')[-2:])}()" if function else "its result"
    name = name.removeprefix("__main__.").removeprefix("__mp_main__.")
    if distinct:
        what = f"computes {name} again and again from the same arguments"
        sentence, example = "Compute it once, and keep it", _CACHING
        size *= max(1, symptoms.workers)
    else:
        what = f"computes {name} anew in each epoch, although it stays the same for a sample"
        sentence, example = "Compute it ahead, once for all epochs", _AHEAD
    fits = size < symptoms.free_memory / 2
    if size >= 1e6:
        where = "of memory" if fits else "as a database, which is too much for the memory"
        sentence += f", which takes about {format_bytes(round(size))} {where}"
    cached = tuple(each for key in costly for each in what_to_cache(symptoms, key))
    what_if = WhatIf(
        label=f"{name} {'cached' if distinct else 'computed ahead'}",
        cached=cached,
        repeats_samples=not (distinct and fits),
    )
    fix = Fix(f"{sentence}. {COPY_FIRST}", example, what_if if cached else None)
    found = symptoms.finding(what, [span for own in costly.values() for span in own], fix)
    samples = symptoms.batch_size * (symptoms.stream.facts.batches or 1)
    return found._replace(stored_bytes=0 if fits else size / samples)
