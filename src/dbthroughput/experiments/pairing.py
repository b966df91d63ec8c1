"""Compares two workloads by measuring them in pairs of fresh runs."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from dbthroughput.analysis.comparison import (
    FEWEST_PAIRS,
    Comparison,
    Method,
    Terms,
    judge,
)
from dbthroughput.analysis.estimates import RISK
from dbthroughput.analysis.warnings import ABOUT_ONE_RUN, with_warnings
from dbthroughput.errors import UsageError
from dbthroughput.experiments.coverage import alike, covering
from dbthroughput.experiments.turns import (
    ROUNDS,
    SLICE_SECONDS,
    cached_at_the_start,
    find_pace,
    obstacle_to_turns,
    take_frozen_turns,
    take_turns,
)
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import pool
from dbthroughput.measure.result import Result
from dbthroughput.measure.run_log import RunLog
from dbthroughput.measure.runs import run_once
from dbthroughput.measure.shared_setup import Listener, SharedSetup
from dbthroughput.measure.workload import (
    MAX_RUNS,
    OPTIONS,
    SET_BY_COMPARE,
    STEPS_IN_A_RUN,
    Workload,
)
from dbthroughput.system.shell import our_command, shell_command

WHOLE_RUN_SECONDS = 0.25
_WARMUP_SECONDS = 0.1
# Without --pairs, we look at the result after each of these, and stop if it is settled. Each look
# spends a part of the risk of a wrong verdict, so that all of them together keep the 95%.
_LOOKS = (10, 20, 40, 80, 160)
_RISK_OF_A_LOOK = RISK / 2 / len(_LOOKS)
_SECONDS_TO_SETTLE = 165
_PASSES_TO_SEE, _SECONDS_TO_SEE = 3, 8


class Pairing:
    """Making one tries the two sides out, to choose the method.

    Unless it `covers` all the data, scans stay at the first records.
    """

    def __init__(
        self,
        sides: Sequence[Plan],
        setup: SharedSetup,
        whole_run_seconds: float = WHOLE_RUN_SECONDS,
        covers: bool = True,
    ) -> None:
        self._setup = setup
        self._given = [side.workload for side in sides]
        self._cached = cached_at_the_start(sides, setup)
        self._pace = self._obstacle = None
        if passes := self._given[0].passes:
            self._obstacle = "each run is of whole passes"
            timed = (side.lasting(whole_run_seconds, 1, _WARMUP_SECONDS) for side in sides)
            self._sides = [side.for_passes(passes) for side in timed]
        elif any(side.workload.loader for side in sides):
            self._pace = find_pace(sides, setup)
            self._obstacle, self._sides = self._pace.obstacle, self._pace.plans
        else:
            self._obstacle = obstacle_to_turns(sides, setup)
            steps = (STEPS_IN_A_RUN * (side.workload.step_time or 0) for side in sides)
            whole_run = max(whole_run_seconds, *steps), 1
            length = whole_run if self._obstacle else (SLICE_SECONDS, ROUNDS)
            self._sides = [side.lasting(*length, _WARMUP_SECONDS) for side in sides]
            if covers:
                self._sides = alike([covering(side, setup).plan for side in self._sides])
            if any(side.workload.passes for side in self._sides):
                self._obstacle = "each run is of whole passes"
        self.pairs: list[Sequence[RunLog]] = []

    def measure(self, pairs: int) -> Iterator[int]:
        """Yields the number of pairs so far, after each."""
        chance = random.Random(self._given[0].seed)
        for index in range(pairs):
            # Neither side is always the first to start.
            step = -1 if index % 2 else 1
            sides = [side.for_run(index) for side in self._sides[::step]]
            if self._obstacle:
                logs = [run_once(side, self._setup) for side in sides]
            elif self._pace:
                logs = take_frozen_turns(sides, self._pace, self._setup)
            else:
                logs = take_turns(sides, self._setup, chance)
            self.pairs.append(logs[::step])
            if not index:
                self._require_two_revisions()
            yield index + 1

    def judge(self, pairs: int, terms: Terms, command: str = "", risk: float = RISK) -> Comparison:
        """The comparison is incomplete if fewer than `pairs` were measured."""
        baseline, candidate = (
            with_warnings(pool(side.with_options(runs=pairs), [[r] for r in logs]), ABOUT_ONE_RUN)
            for side, logs in zip(self._sides, zip(*self.pairs, strict=True), strict=True)
        )
        command = command or comparing_command(self._given[0], self._given[1], [])
        method: Method = "alternating" if self._obstacle else "turns"
        why = self._obstacle
        return judge(baseline, candidate, method, terms, command, why, self._cached, risk)

    def _require_two_revisions(self) -> None:
        old, new = (log.finished[0].commit for log in self.pairs[0])
        if self._given[0].rev != self._given[1].rev and old and old == new and not old[1]:
            raise UsageError(
                f"--rev cannot take effect, since both sides run the commit {old[0][:10]}; name "
                "the revision before your change"
            )


def compare_live(
    sides: Sequence[Plan], pairs: int | None, terms: Terms, listener: Listener
) -> Comparison:
    """Ctrl-C gives an incomplete comparison, or KeyboardInterrupt if no pair had finished."""
    deadline = time.monotonic() + _SECONDS_TO_SETTLE
    flags = ["--pairs", str(pairs)] * bool(pairs) + terms.flags()
    baseline, candidate = (side.workload for side in sides)
    if baseline.cache == candidate.cache == "as-is" and all(x.dataset.parts for x in sides):
        flags += ["--cache", "as-is"]
    command = comparing_command(baseline, candidate, flags)
    with SharedSetup(listener, sides) as setup:
        pairing = Pairing(sides, setup)
        with suppress(KeyboardInterrupt):
            listener.advanced(0, pairs or _LOOKS[0])
            for done in pairing.measure(pairs or MAX_RUNS):
                listener.advanced(done, pairs or min(x for x in (*_LOOKS, MAX_RUNS) if x >= done))
                if pairs:
                    continue
                if done == MAX_RUNS or (done >= FEWEST_PAIRS and time.monotonic() > deadline):
                    return pairing.judge(done, terms, command, RISK / 2)
                if done in _LOOKS:
                    found = pairing.judge(done, terms, command, _RISK_OF_A_LOOK)
                    if _is_settled(found):
                        return found
    if not pairing.pairs:
        raise KeyboardInterrupt
    return pairing.judge(pairs or len(pairing.pairs) + 1, terms, command)


def _is_settled(found: Comparison) -> bool:
    """A few steady runs may all have missed the one record that stalls."""

    def has_seen_enough(side: Result) -> bool:
        total = side.summary
        passes = total.wraps or total.items / (total.selected_records or math.inf)
        return passes >= _PASSES_TO_SEE or total.seconds >= _SECONDS_TO_SEE

    if found.verdict == "pass":
        return has_seen_enough(found.baseline) and has_seen_enough(found.candidate)
    return found.verdict == "regression" or bool(found.why_inconclusive)


def comparing_command(baseline: Workload, candidate: Workload, flags: Sequence[str]) -> str:
    names = [name for name in OPTIONS if name not in SET_BY_COMPARE]
    differing = [name for name in names if baseline.changed([name]) != candidate.changed([name])]
    words = baseline.words(name for name in names if name not in differing)
    for flag, side in [("--baseline-args", baseline), ("--candidate-args", candidate)]:
        # A loader refuses some options, whatever their values.
        spelt_out = [name for name in differing if name == "cache" or not side.loader]
        others = [name for name in differing if name not in spelt_out]
        if own := shell_command([*side.words(spelt_out, always=True), *side.words(others)]):
            words += [flag, own]
    return our_command("compare", [baseline.path, candidate.path], [*words, *flags])
