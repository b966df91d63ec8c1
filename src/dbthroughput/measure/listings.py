"""Keeps what listing a database found, so that a command with many runs lists it once."""

import os
from dataclasses import dataclass
from typing import Self

from dbthroughput.measure.plan import Plan
from dbthroughput.measure.workload import SELECTING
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
    def __init__(self) -> None:
        self._listings: dict[object, Listing] = {}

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
