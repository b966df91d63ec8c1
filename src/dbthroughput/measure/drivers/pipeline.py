"""What happens to records once they are read: decoding, reordering and the consumer."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter_ns
from typing import Any

from dbthroughput.backends.faults import name_of_key
from dbthroughput.errors import DatabaseError, Error
from dbthroughput.measure.drivers.user_code import load_function, with_traceback
from dbthroughput.measure.workload import DECODERS, Workload, flag_of
from dbthroughput.notice import Notice
from dbthroughput.records.decoding import BadRecord, Decoder
from dbthroughput.records.reordering import Reordering
from dbthroughput.records.sample import Undecodable
from dbthroughput.system.limits import memory_bytes

_SHARE_OF_MEMORY_FOR_A_BATCH = 8


class Pipeline:
    """Each reader has one. Its driver calls it with each batch's keys and values, alternating."""

    def __init__(self, workload: Workload, warn: Callable[[Notice], None]) -> None:
        self.batch_size = workload.batch_size or 0
        self.most_bytes = memory_bytes() // _SHARE_OF_MEMORY_FOR_A_BATCH
        self.nanoseconds = [0, 0, 0]  # in decoding, reordering and the consumer
        self._failure = partial(DatabaseError, workload.path)
        self.code: dict[str, str] = {}  # the file of each of the user's functions
        self._workload = workload
        self._warn = warn if workload.consumer else None
        self._decoder = self._reordering = self._consumer = None
        if name := workload.decode:
            how = name if name in DECODERS else self._load("decode", name)
            size = workload.resize and (workload.resize[0], workload.resize[1])
            self._decoder = Decoder(how, size, self.most_bytes)
        if workload.to:
            self._reordering = Reordering(
                workload.to, workload.scale, workload.round, self.most_bytes
            )
        if workload.consumer:
            self._consumer = self._load("consumer", workload.consumer)

    def _load(self, option: str, reference: str) -> Callable[..., Any]:
        function, self.code[option] = load_function(
            flag_of(option), reference, installed_first=bool(self._workload.python)
        )
        return function

    def __call__(self, records: list[bytes]) -> None:
        values = records[1::2]
        try:
            arguments = self._decode(values) if self._decoder else [values]
        except BadRecord as bad:
            problem = f"the record {name_of_key(records[2 * bad.index])} {bad}"
            if bad.__cause__:
                raise with_traceback(self._failure, problem, bad.__cause__) from None
            raise self._failure(problem) from None
        if self._warn and self._decoder:  # the first record stands for all
            for notice in self._decoder.cautions(values[0]):
                self._warn(notice)
            self._warn = None
        if self._consumer:
            start = perf_counter_ns()
            try:
                self._consumer(*arguments)
            except (Exception, SystemExit) as error:
                batch = f"the batch that starts at {name_of_key(records[0])}"
                raise with_traceback(Error, f"--consumer failed on {batch}", error) from None
            self.nanoseconds[2] += perf_counter_ns() - start

    def _decode(self, values: Sequence[bytes]) -> Sequence[object]:
        assert self._decoder
        start = perf_counter_ns()
        if not self.batch_size:
            self._decoder.each(values)
            self.nanoseconds[0] += perf_counter_ns() - start
            return []
        layout, arrays = self._decoder.stacked(values)
        decoded = perf_counter_ns()
        self.nanoseconds[0] += decoded - start
        if self._reordering:
            try:
                arrays[0] = self._reordering.apply(arrays[0], layout)
            except Undecodable as error:
                raise BadRecord(0, f"does not fit: {error}") from None
            self.nanoseconds[1] += perf_counter_ns() - decoded
        return arrays
