"""Takes a request to compare two databases, or two saved results, to the right method."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dbthroughput.analysis.comparison import FEWEST_PAIRS, Comparison, Terms, judge
from dbthroughput.analysis.saved import load_documents, looks_saved
from dbthroughput.backends.dataset import Dataset, check_destinations
from dbthroughput.backends.path_patterns import is_url
from dbthroughput.errors import UsageError
from dbthroughput.experiments.coverage import with_cache_state
from dbthroughput.experiments.pairing import compare_live
from dbthroughput.measure import kinds
from dbthroughput.measure.options import (
    make_workload,
    overlay,
    refuse_options,
    refuse_those_of_run,
    usage_errors_in,
)
from dbthroughput.measure.plan import make_plan
from dbthroughput.measure.result import Result
from dbthroughput.measure.shared_setup import Listener
from dbthroughput.measure.workload import MAX_RUNS, SET_BY_COMPARE
from dbthroughput.system.shell import our_command

Options = Mapping[str, Any]


def compare_paths(
    paths: Sequence[str | os.PathLike[str]],
    shared: Options,
    own: Sequence[Options],
    *,
    pairs: int | str | None,
    terms: Terms,
    force: bool,
    listener: Listener,
    outputs: Sequence[Path] = (),
) -> Comparison:
    """`paths` and `own` have the baseline's, then the candidate's."""
    names = [kinds.PATH.convert(path) for path in paths]
    sides = [overlay(shared, options) for options in own]
    if any(not is_url(name) and looks_saved(Path(name)) for name in names):
        for options in sides:
            given = {name: value for name, value in options.items() if value != {}}
            reason = "does not apply to saved results, which are not measured again"
            refuse_options(given | {"pairs": pairs}, [*given, "pairs"], reason)
        check_destinations(outputs, map(Path, names))
        return _compare_saved(names, terms, force)
    for options in sides:
        refuse_those_of_run(options)
        refuse_options(
            options,
            SET_BY_COMPARE,
            "does not apply: compare sets its own run length, or takes --passes",
        )
    workloads = list(map(make_workload, names, sides))
    if workloads[0].passes != workloads[1].passes:
        raise UsageError("--passes must be the same for both sides")
    with usage_errors_in("--pairs"):
        count = None if pairs is None else kinds.count(MAX_RUNS, FEWEST_PAIRS).convert(pairs)
    plans = [make_plan(workload, outputs) for workload in workloads]
    plans = with_cache_state(plans, ["cache" in options for options in sides])
    return compare_live(plans, count, terms, listener)


def _compare_saved(names: Sequence[str], terms: Terms, force: bool) -> Comparison:
    baseline, candidate = (_comparable_result(Path(name)) for name in names)
    command = our_command("compare", names, terms.flags() + (["--force"] if force else []))
    comparison = judge(baseline, candidate, "unpaired", terms, command)
    differing = [
        f"{each.name} is {each.baseline} against {each.candidate}"
        for each in comparison.differences
        if each.part == "workload"
    ]
    if differing and not force:
        raise UsageError(
            f"the workloads differ: {'; '.join(differing)}. Give --force to compare them anyway"
        )
    return comparison


def _comparable_result(path: Path) -> Result:
    if not looks_saved(path) and Dataset.find_if_any(str(path)):
        raise UsageError(
            f"{path} is a database and the other side a result file; give two of a kind. "
            "'dbthroughput run PATH --runs 10 --output FILE.json' records a result"
        )
    result, *others = load_documents(path)
    if others or not isinstance(result, Result):
        content = "several results" if others else f"the output of {result.kind}"
        raise UsageError(f"{path} holds {content}; compare takes the result of one run command")
    if result.workload.profile:
        raise UsageError(f"{path} is not comparable: it was profiled, which slowed it")
    if not result.complete:
        raise UsageError(f"{path} is not comparable: it is incomplete; record it again")
    return result
