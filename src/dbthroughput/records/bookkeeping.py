"""The keys under which datasets keep their length and the like, beside the samples."""

import os
from collections.abc import Iterable

from dbthroughput.notice import Notice

KEYS = (b"length", b"__len__", b"__keys__", b"nextid", b"metadata", b"__metadata__", b"num-samples")


def names_of(keys: Iterable[bytes]) -> str:
    return ", ".join(sorted(map(os.fsdecode, keys)))


def notice_of_skipping(keys: Iterable[bytes]) -> Notice:
    return Notice("skipped-metadata", f"Bookkeeping records are left out: {names_of(keys)}.")
