"""An open Arrow file, or all the splits in a folder of Hugging Face's.

A batch is mapped and not read, so a row counts only once its bytes have been copied.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from dbthroughput import notices
from dbthroughput.backends.arrow.folders import INFO, STATE, files_by_split, read_json
from dbthroughput.backends.arrow.messages import Message, index_of
from dbthroughput.backends.database import Description, FieldLayout
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.rows.arrow import (
    ArrowBatch,
    arrow,
    explain,
    has_keys_and_values,
    is_list,
    width_of,
)
from dbthroughput.backends.rows.batch import KEY, VALUE, Batch
from dbthroughput.backends.rows.casts import attributes_in
from dbthroughput.backends.rows.table import (
    BATCH_BYTES,
    MOST_ROWS_IN_A_BATCH,
    Attributes,
    Finder,
    GroupedTable,
    GroupReader,
    RowDatabase,
    wants_values,
)
from dbthroughput.storage import file_at

_ONE_THREAD = arrow.ipc.IpcReadOptions(use_threads=False)


class ArrowDb(RowDatabase):
    def open(self) -> None:
        splits = files_by_split(self.path)
        self._files = {name: [_File(self, x) for x in paths] for name, paths in splits.items()}
        self.tables = {name: _Rows(self, files) for name, files in self._files.items() if files}
        if not self.tables:
            raise Fault("it has no records")
        for files in self._files.values():
            for file in files:
                if not file.index.is_finished:
                    self.missing.append(sign := f"{file.path.name} lacks the mark of its end")
                    self.warn(notices.MISSING_PARTS.format(signs=sign))

    def verify(self, tables: Sequence[str], limit: int | None) -> None:
        for name in tables:
            for file in self._files[name]:
                done = 0
                for number, message in enumerate(file.index.batches):
                    if limit is None or done < limit:
                        file.batch(number).validate(full=True)
                    done += message.rows

    def describe(self) -> Description:
        kinds = {x.index.is_stream for files in self._files.values() for x in files}
        return Description("stream" if True in kinds else "file")

    def explain(self, error: Exception) -> str:
        return explain(error, "Arrow")


class _File:
    def __init__(self, database: ArrowDb, path: Path) -> None:
        self.path, self.index, self._database = path, index_of(path), database
        file, readahead = file_at(path), database.options["readahead"] == "on"
        assert file
        self._content = arrow.py_buffer(file.content(readahead, database.resources))
        database.resources.callback(self._close)
        if self.index.is_stream:
            first = self.index.others[0] if self.index.others else Message(0, 0, 0)
            self.schema = arrow.ipc.open_stream(file.read(0, first.end)).schema
        else:
            self._reader = arrow.ipc.open_file(self._content, options=_ONE_THREAD)
            self.schema = self._reader.schema

    def batch(self, number: int) -> Any:
        message = self.index.batches[number]
        if not self.index.is_stream:
            batch = self._reader.get_batch(number)
        elif len(self.index.others) == 1 and not message.compression:
            batch = arrow.ipc.read_record_batch(self._part(message), self.schema)
        else:  # only a stream's reader takes dictionaries, or keeps to one thread
            before = [each for each in self.index.others if each.start < message.start]
            stream = b"".join(map(self._part, [*before, message]))
            batch = arrow.ipc.open_stream(stream, options=_ONE_THREAD).read_next_batch()
        batch.validate()
        return batch

    def ask_for(self, address: int, size: int) -> None:
        if 0 <= (offset := address - self._content.address) < self._content.size:
            self._database.mapped(self.path).ask_for(offset, size)

    def ask_for_batch(self, number: int) -> None:
        message = self.index.batches[number]
        self.ask_for(self._content.address + message.start, message.end - message.start)

    def _part(self, message: Message) -> Any:
        return self._content[message.start : message.end]

    def _close(self) -> None:
        self._content = self._reader = None


class _Rows(GroupedTable):
    why_no_prefetch = None

    def __init__(self, database: ArrowDb, files: Sequence[_File]) -> None:
        self._schema = schema = files[0].schema
        if others := [file for file in files if not file.schema.equals(schema)]:
            raise Fault(f"{others[0].path.name} has other columns than {files[0].path.name}")
        self._groups = [(x, n) for x in files for n, y in enumerate(x.index.batches) if y.rows]
        self._messages = [file.index.batches[number] for file, number in self._groups]
        self.first_rows = [0, *accumulate(message.rows for message in self._messages)]
        self.count = self.first_rows[-1]
        self.kind, self.names = database.choose_columns(schema.names)
        is_keyed = has_keys_and_values(schema) and not any(field.nullable for field in schema)
        if is_keyed and wants_values(database.options):
            self.kind, self.names = "keyed", [KEY, VALUE]
        self._is_compressed = any(message.compression for message in self._messages)
        # A view would take all of its batch's text along, and measuring it has copied it anyway.
        self._can_serialise = "_view" not in schema.to_string(show_schema_metadata=False)
        self._mapped: dict[int, ArrowBatch] = {}  # by group, as a shuffle comes to them
        database.resources.callback(self._mapped.clear)
        self.habits = {"is_stream": files[0].index.is_stream}
        if database.path.is_dir():
            folder = files[0].path.parent
            with suppress(FileNotFoundError):
                self.habits |= {INFO: read_json(folder / INFO)}
                self.habits |= {STATE: read_json(folder / STATE)}

    def group_reader(self, is_scan: bool) -> GroupReader:
        def read(group: int, first: int) -> Iterator[Batch]:
            rows, message, start = self._batch(group), self._messages[group], self.first_rows[group]
            if message.compression:
                yield ArrowBatch(first, rows[first - start :], self.kind)
                return
            step = len(rows) * BATCH_BYTES // (message.end - message.start)
            for at in range(
                first - start, len(rows), step := min(max(1, step), MOST_ROWS_IN_A_BATCH)
            ):
                piece = rows.slice(at, step)
                if self._can_serialise:
                    piece.serialize()
                yield ArrowBatch(start + at, piece, self.kind)

        return read

    def finder(self) -> Finder:
        if self._is_compressed:
            return super().finder()

        def find(position: int) -> tuple[Batch, int]:
            whole = self._mapped_batch(self.group_at(position))
            index = position - whole.first
            return ArrowBatch(position, whole.record_batch(index, index + 1), self.kind), 0

        return find

    def toucher(self) -> Callable[[int], int] | None:
        def touch(position: int) -> int:
            group = group_at(position)
            whole = mapped.get(group) or self._mapped_batch(group)
            index = position - whole.first
            whole.stored.slice(index, 1).serialize()
            fixed, running = whole.sizes()
            return (
                fixed if running is None else fixed + running.item(index + 1) - running.item(index)
            )

        group_at, mapped = self.group_at, self._mapped
        return touch if self._can_serialise and not self._is_compressed else None

    def request(self, position: int, stage: int) -> None:
        file, number = self._groups[group := self.group_at(position)]
        if self._is_compressed:
            return file.ask_for_batch(number) if stage == 0 else None
        whole = self._mapped_batch(group)
        for column in whole.stored.columns:
            index = position - whole.first
            for address, size in _extents(column, index, index + 1, stage):
                file.ask_for(address, size)
        return None

    def attributes(self) -> Attributes:
        return attributes_in(self._schema, self.names)

    def layout(self) -> Sequence[FieldLayout]:
        if not self.count:
            return ()
        rows, compression = self._batch(0), self._messages[0].compression
        mean = sum(message.rows**2 for message in self._messages) / self.count
        return [
            FieldLayout(
                name=name,
                unit="record batch",
                shape=(round(mean),),
                compression=compression,
                row_bytes=(size := rows.column(name).nbytes / len(rows)),
                decoded_bytes=size * (mean if compression else 1),
            )
            for name in self.names
        ]

    @cached_property
    def _is_whole(self) -> bool:
        return list(self.names) == list(self._schema.names)

    def _batch(self, group: int) -> Any:
        file, number = self._groups[group]
        return file.batch(number) if self._is_whole else file.batch(number).select(self.names)

    def _mapped_batch(self, group: int) -> ArrowBatch:
        if group not in self._mapped:
            self._mapped[group] = ArrowBatch(self.first_rows[group], self._batch(group), self.kind)
        return self._mapped[group]


def _extents(array: Any, start: int, stop: int, depth: int) -> Iterator[tuple[int, int]]:
    """Gives the address and size of what the cells have behind so many levels of offsets."""
    kind = array.type
    if isinstance(array, arrow.ExtensionArray):
        yield from _extents(array.storage, start, stop, depth)
    elif arrow.types.is_struct(kind):
        for index in range(kind.num_fields):
            yield from _extents(array.field(index), start, stop, depth)
    elif arrow.types.is_fixed_size_list(kind):
        first, last = ((array.offset + at) * kind.list_size for at in (start, stop))
        yield from _extents(array.values, first, last, depth)
    elif width := width_of(kind):
        if depth == 0 and not arrow.types.is_boolean(kind):
            yield (
                array.buffers()[1].address + (array.offset + start) * width,
                (stop - start) * width,
            )
    elif is_list(kind) or str(kind).endswith(("string", "binary")):
        buffers, form = array.buffers(), "q" if str(kind).startswith("large_") else "i"
        offsets = memoryview(buffers[1]).cast("B").cast(form)  # type: ignore[call-overload]
        start, stop = array.offset + start, array.offset + stop
        if depth == 0:
            yield (
                buffers[1].address + start * offsets.itemsize,
                (stop + 1 - start) * offsets.itemsize,
            )
        elif is_list(kind):
            yield from _extents(array.values, offsets[start], offsets[stop], depth - 1)
        elif depth == 1:
            yield buffers[2].address + offsets[start], offsets[stop] - offsets[start]
