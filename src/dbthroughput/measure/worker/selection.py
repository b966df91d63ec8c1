"""The records that a workload selects."""

import os
from collections.abc import Callable, Collection, Sequence

from dbthroughput.backends.key_patterns import KeyPatterns
from dbthroughput.backends.source import RecordSource
from dbthroughput.measure.compiled.loop import UNLIMITED
from dbthroughput.measure.compiled.scan import Scan
from dbthroughput.measure.kinds import names_in
from dbthroughput.measure.workload import Workload

Sources = Sequence[RecordSource]


class Selection:
    """The records that a workload reads. It notes the bookkeeping keys that its scans leave out."""

    def __init__(
        self,
        workload: Workload,
        bookkeeping: Collection[bytes] = (),
        on_skipping: Callable[[], None] = lambda: None,
    ) -> None:
        self.workload = workload
        self.skipped: set[bytes] = set()
        self._on_skipping = on_skipping
        self._prefixes = list(map(os.fsencode, names_in(workload.prefix or ())))
        # The user's come first, since a key that was named needs no warning.
        self._globs = [*map(os.fsencode, workload.exclude), *sorted(bookkeeping)]
        self._excluded = KeyPatterns(self._globs)

    def scan(
        self, sources: Sources, start: tuple[int, bytes] | None = None, count: int = UNLIMITED
    ) -> Scan:
        """Returns all selected records, or `count` of them from the selected record `start` on."""
        first, stride = self.workload.shard or (0, 1)
        if start is not None:
            first = 0
        elif self.workload.limit is not None:
            count = len(range(first, self.workload.limit, stride))
        return Scan(
            sources, self._prefixes, self._excluded, self._note, first, stride, count, start
        )

    def _note(self, index: int) -> None:
        if index >= len(self.workload.exclude) and self._globs[index] not in self.skipped:
            self.skipped.add(self._globs[index])
            self._on_skipping()
