"""Compares two workloads by measuring them in pairs of fresh runs."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress

from dbthroughput.analysis.comparison import (
    DEFAULT_LOADER_PAIRS,
    DEFAULT_PAIRS,
    Comparison,
    Method,
    Terms,
    judge,
)
from dbthroughput.analysis.warnings import ABOUT_ONE_RUN, with_warnings
from dbthroughput.experiments.loader_pace import find_pace
from dbthroughput.experiments.loader_turns import take_frozen_turns
from dbthroughput.experiments.turns import (
    ROUNDS,
    SLICE_SECONDS,
    cached_at_the_start,
    obstacle_to_turns,
    take_turns,
)
from dbthroughput.measure.listener import Listener
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import pool
from dbthroughput.measure.run_log import RunLog
from dbthroughput.measure.runs import run_once
from dbthroughput.measure.series import Series
from dbthroughput.measure.workload import OPTIONS, SET_BY_COMPARE, STEPS_IN_A_RUN, Workload
from dbthroughput.system.shell import our_command

WHOLE_RUN_SECONDS = 0.25
_WARMUP_SECONDS = 0.1


class Pairing:
    """Making one tries the two sides out, to choose the method."""

    def __init__(
        self, sides: Sequence[Plan], series: Series, whole_run_seconds: float = WHOLE_RUN_SECONDS
    ) -> None:
        self._series = series
        self._given = [side.workload for side in sides]
        self._cached = cached_at_the_start(sides, series)
        self._pace = self._obstacle = None
        if passes := self._given[0].passes:
            self._obstacle = "each run is of whole passes"
            timed = (side.lasting(whole_run_seconds, 1, _WARMUP_SECONDS) for side in sides)
            self._sides = [side.for_passes(passes) for side in timed]
        elif any(side.workload.loader for side in sides):
            self._pace = find_pace(sides, series)
            self._obstacle, self._sides = self._pace.obstacle, self._pace.plans
        else:
            self._obstacle = obstacle_to_turns(sides, series)
            steps = (STEPS_IN_A_RUN * (side.workload.step_time or 0) for side in sides)
            whole_run = max(whole_run_seconds, *steps), 1
            length = whole_run if self._obstacle else (SLICE_SECONDS, ROUNDS)
            self._sides = [side.lasting(*length, _WARMUP_SECONDS) for side in sides]
        self.pairs: list[Sequence[RunLog]] = []

    def measure(self, pairs: int) -> Iterator[int]:
        """Yields the number of pairs so far, after each."""
        chance = random.Random(self._given[0].seed)
        for index in range(pairs):
            # Neither side is always the first to start.
            step = -1 if index % 2 else 1
            sides = self._sides[::step]
            if self._obstacle:
                logs = [run_once(side, self._series) for side in sides]
            elif self._pace:
                logs = take_frozen_turns(sides, self._pace, self._series)
            else:
                logs = take_turns(sides, self._series, chance)
            self.pairs.append(logs[::step])
            yield index + 1

    def judge(self, pairs: int, terms: Terms) -> Comparison:
        """The comparison is incomplete if fewer than `pairs` were measured."""
        baseline, candidate = (
            with_warnings(pool(side.with_options(runs=pairs), [[r] for r in logs]), ABOUT_ONE_RUN)
            for side, logs in zip(self._sides, zip(*self.pairs, strict=True), strict=True)
        )
        flags = (
            ["--pairs", str(pairs)] if pairs != usual_pairs(self._given) else []
        ) + terms.flags()
        command = comparing_command(self._given[0], self._given[1], flags)
        method: Method = "alternating" if self._obstacle else "turns"
        return judge(baseline, candidate, method, terms, command, self._obstacle, self._cached)


def usual_pairs(sides: Sequence[Workload]) -> int:
    return DEFAULT_LOADER_PAIRS if any(side.loader for side in sides) else DEFAULT_PAIRS


def compare_live(sides: Sequence[Plan], pairs: int, terms: Terms, listener: Listener) -> Comparison:
    """Ctrl-C gives an incomplete comparison, or KeyboardInterrupt if no pair had finished."""
    with Series(listener, sides) as series:
        pairing = Pairing(sides, series)
        with suppress(KeyboardInterrupt):
            listener.advanced(0, pairs)
            for done in pairing.measure(pairs):
                listener.advanced(done, pairs)
    if not pairing.pairs:
        raise KeyboardInterrupt
    return pairing.judge(pairs, terms)


def comparing_command(baseline: Workload, candidate: Workload, flags: Sequence[str]) -> str:
    names = [name for name in OPTIONS if name not in SET_BY_COMPARE]
    differing = [name for name in names if baseline.changed([name]) != candidate.changed([name])]
    words = baseline.words(name for name in names if name not in differing)
    for flag, side in [("--baseline-args", baseline), ("--candidate-args", candidate)]:
        # A loader refuses some options, whatever their values.
        if own := side.flags(differing, always=not side.loader):
            words += [flag, own]
    return our_command("compare", [baseline.path, candidate.path], [*words, *flags])
