"""Takes a request to compare two databases, or two saved results, to the right method."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dbthroughput.analysis.comparison import FEWEST_PAIRS, Comparison, Terms, judge
from dbthroughput.analysis.estimates import RISK
from dbthroughput.analysis.saved import load_documents
from dbthroughput.backends.dataset import Dataset
from dbthroughput.backends.destinations import check_destinations
from dbthroughput.backends.path_patterns import is_pattern, is_url
from dbthroughput.backends.registry import Detector
from dbthroughput.errors import UsageError
from dbthroughput.experiments.coverage import with_cache_state
from dbthroughput.experiments.pairing import (
    Pair,
    choose_pairing,
    comparing_command,
    judge_pairs,
    run_pairs,
)
from dbthroughput.measure import kinds
from dbthroughput.measure.options import (
    make_workload,
    overlay,
    refuse_options,
    refuse_those_of_run,
    usage_errors_in,
)
from dbthroughput.measure.plan import Plan, make_plan
from dbthroughput.measure.result import Result
from dbthroughput.measure.runs import Executor, SameData
from dbthroughput.measure.session import OutOfBytes
from dbthroughput.measure.workload import MAX_RUNS, SET_BY_COMPARE
from dbthroughput.notices import OUT_OF_BYTES
from dbthroughput.system.shell import our_command

Options = Mapping[str, Any]

# Without --pairs, we look at the result after each of these, and stop if it is settled. Each look
# spends a part of the risk of a wrong verdict, so that all of them together keep the 95%.
_LOOKS = (10, 20, 40, 80, 160)
_LOOKS_AT_TRIALS = (FEWEST_PAIRS, 10, 15, 25, 40)  # each of their pairs starts a job twice
_RISK_OF_A_LOOK = RISK / 2 / len(_LOOKS)
_SECONDS_TO_SETTLE = 165
_PASSES_TO_SEE, _SECONDS_TO_SEE = 3, 8


def compare_paths(
    paths: Sequence[str | os.PathLike[str] | None],
    shared: Options,
    own: Sequence[Options],
    *,
    pairs: int | str | None,
    terms: Terms,
    force: bool,
    executor: Executor,
    outputs: Sequence[Path] = (),
) -> Comparison:
    """Compares two sides. `paths` and `own` have the baseline's, then the candidate's."""
    names = ["" if path is None else kinds.PATH.convert(path) for path in paths]
    sides = [overlay(shared, options) for options in own]
    if any(not (name or "job" in options) for name, options in zip(names, sides, strict=True)):
        raise UsageError("give BASELINE and CANDIDATE, or a training command as --job 'COMMAND'")
    if any(map(_is_saved, names, sides)):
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
    workloads = [make_workload(x or None, y) for x, y in zip(names, sides, strict=True)]
    if workloads[0].passes != workloads[1].passes:
        raise UsageError("--passes must be the same for both sides")
    with usage_errors_in("--pairs"):
        count = None if pairs is None else kinds.count(MAX_RUNS, FEWEST_PAIRS).convert(pairs)
    plans = [make_plan(workload, outputs) for workload in workloads]
    with executor:
        plans = with_cache_state(list(map(executor.prepared, plans)), ["cache" in x for x in sides])
        found = compare_live(plans, count, terms, executor, force)
        if found.complete and (data := executor.same_data(*plans)):
            # Two different commands may well be meant to give different data.
            must_keep_data = workloads[0].job == workloads[1].job and not force
            found = _with_data(found, data, must_keep_data)
    return executor.with_warnings(found)


def _with_data(found: Comparison, data: SameData, must_keep_data: bool) -> Comparison:
    """Adds what a check of the data found. An edit that changes the data does not pass."""
    found = replace(found, same_batches=data.is_same, batches=data.how)
    is_changed = data.is_same is False and not data.is_safe
    if not (must_keep_data and is_changed) or found.verdict == "regression":
        return found
    doubt = "The two sides train on different data. If that is meant, give --force."
    doubt = found.why_inconclusive or doubt
    return replace(found, verdict="inconclusive", why_inconclusive=doubt, to_settle=doubt)


def _is_saved(name: str, options: Options) -> bool:
    """Returns whether it names a result file, which is any file that nothing else can read."""
    path = Path(name)
    if is_url(name) or is_pattern(name) or path.is_dir():
        return False
    if path.suffix.lower() == ".json" or path.is_fifo():
        return True
    return not options and path.is_file() and not Detector(None).claimant(path)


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
    if not _is_saved(str(path), {}) and Dataset.find_if_any(str(path)):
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


def compare_live(
    sides: Sequence[Plan], pairs: int | None, terms: Terms, executor: Executor, force: bool = False
) -> Comparison:
    """Runs pairs until the verdict is settled. Ctrl-C gives the result so far, if any."""
    deadline = time.monotonic() - executor.set_up_seconds + _SECONDS_TO_SETTLE
    flags = ["--pairs", str(pairs)] * bool(pairs) + terms.flags() + ["--force"] * force
    baseline, candidate = (side.workload for side in sides)
    if baseline.cache == candidate.cache == "as-is" and all(x.files.local_parts for x in sides):
        flags += ["--cache", "as-is"]
    command = comparing_command(baseline, candidate, flags)
    done: list[Pair] = []
    looks = _LOOKS_AT_TRIALS if baseline.source or candidate.source else _LOOKS
    executor.compared, listener = sides, executor.listener
    pairing = choose_pairing(sides, executor)
    try:
        listener.advanced(0, pairs or looks[0])
        for count, pair in enumerate(run_pairs(pairing, pairs or MAX_RUNS), 1):
            done.append(pair)
            _require_two_revisions(sides, pair)
            listener.advanced(count, pairs or min(x for x in (*looks, MAX_RUNS) if x >= count))
            if pairs:
                continue
            if count == MAX_RUNS or (
                count >= FEWEST_PAIRS and time.monotonic() - executor.set_up_seconds > deadline
            ):
                return judge_pairs(pairing, done, terms, command, RISK / 2)
            if count in looks:
                found = judge_pairs(pairing, done, terms, command, _RISK_OF_A_LOOK)
                if _is_settled(found):
                    return found
    except KeyboardInterrupt:
        pass
    except OutOfBytes:
        if len(done) < FEWEST_PAIRS:
            raise
        found = judge_pairs(pairing, done, terms, command, RISK / 2)
        return replace(found, warnings=(*found.warnings, OUT_OF_BYTES))
    if not done:
        raise KeyboardInterrupt
    return judge_pairs(pairing, done, terms, command, complete=len(done) == pairs)


def _require_two_revisions(sides: Sequence[Plan], pair: Pair) -> None:
    old, new = (log.finished[0].commit for log in pair)
    if sides[0].workload.rev != sides[1].workload.rev and old and old == new and not old[1]:
        raise UsageError(
            f"--rev cannot take effect, since both sides run the commit {old[0][:10]}; name "
            "the revision before your change"
        )


def _is_settled(found: Comparison) -> bool:
    """Returns whether to stop. A pass needs enough runs to have met a record that stalls."""

    def has_seen_enough(side: Result) -> bool:
        total = side.summary
        passes = total.wraps or total.items / (total.selected_records or math.inf)
        return passes >= _PASSES_TO_SEE or total.seconds >= _SECONDS_TO_SEE

    if found.verdict == "pass":
        return has_seen_enough(found.baseline) and has_seen_enough(found.candidate)
    return found.verdict == "regression" or bool(found.why_inconclusive)
