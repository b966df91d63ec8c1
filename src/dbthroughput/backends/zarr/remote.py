"""A Zarr store in a bucket, whose requests are ours, so that they are counted and retried."""

import asyncio
import errno
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from dbthroughput.storage.clients import StoreError
from dbthroughput.storage.store import Span
from dbthroughput.storage.traffic import pace
from dbthroughput.storage.urls import Url


class _Objects(Mapping[str, bytes]):
    def __init__(self, root: Url) -> None:
        self._root = root

    def __getitem__(self, key: str) -> bytes:
        if (content := self.part_of(key, None)) is None:
            raise KeyError(key)
        return content

    def part_of(self, key: str, span: Span) -> bytes | None:
        try:
            return bytes(self._root.store.get((self._root / key).key, span))
        except StoreError as error:
            if error.errno != errno.ENOENT:
                raise
            return None

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


def store_at(root: Url, zarr: Any) -> Any:
    objects = _Objects(root)
    if zarr.__version__.startswith("2."):
        return zarr.storage.KVStore(objects)

    class Store(zarr.storage.MemoryStore):  # type: ignore[misc]
        async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
            # It has an offset, a suffix, or a start and an end.
            span: Any = byte_range and asdict(byte_range)
            span = (span["start"], span["end"]) if span and "end" in span else span
            found = await asyncio.wrap_future(root.store.start(lambda: objects.part_of(key, span)))
            prototype = prototype or zarr.buffer.default_buffer_prototype()
            return None if found is None else prototype.buffer.from_bytes(found)

    zarr.config.set({"async.concurrency": pace.in_flight})
    return Store(read_only=True)
