"""What the runs of one command share: each listing of keys, and how the cache was filled."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from dbthroughput.measure.plan import Plan
from dbthroughput.measure.workload import SELECTING, Workload, are_different_files
from dbthroughput.system.channel import Message


@dataclass
class Listing:
    key_list: list[int]  # descriptors of the shared files; none for a sequential order
    found: Message | None = None

    def clear(self) -> None:
        """An earlier attempt may have failed half way."""
        for descriptor in self.key_list:
            os.ftruncate(descriptor, 0)
            os.lseek(descriptor, 0, os.SEEK_SET)


class Listings:
    def __init__(self, compared: Iterable[Plan] = ()) -> None:
        self._listings: dict[object, Listing] = {}
        self._has_rivals = are_different_files(plan.workload for plan in compared)
        self._loaded: set[str] = set()

    def must_reload(self, workload: Workload) -> bool:
        """Asked before each run. How a file came to be cached changes its warm rate by up to a
        sixth, so databases that are compared warm are all evicted and loaded in one way."""
        path = os.path.realpath(workload.path)
        was_loaded = path in self._loaded
        if workload.cache == "warm":
            self._loaded.add(path)
        elif workload.cache == "cold":
            self._loaded.discard(path)
        return self._has_rivals and not was_loaded

    def of(self, plan: Plan) -> Listing:
        workload = plan.workload
        in_order = workload.order == "sequential"
        records = workload.path, workload.flags(["type", "option", "python", *SELECTING])
        key = records, plan.lanes if in_order else None
        if key not in self._listings:
            names = [] if in_order else ["locators", "bounds"]
            self._listings[key] = Listing([os.memfd_create(f"dbthroughput-{n}") for n in names])
        return self._listings[key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for listing in self._listings.values():
            for descriptor in listing.key_list:
                os.close(descriptor)
