"""Looks for the damage that LMDB itself would read straight through."""

import mmap
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from dbthroughput.backends.lmdb.pages import Meta, Tree
from dbthroughput.backends.lmdb.tree_check import TreeCheck
from dbthroughput.notice import Notice


def verify(
    file: Path, is_1_0: bool, meta: Meta, trees: Sequence[Tree], limit: int | None, is_whole: bool
) -> list[Notice]:
    """Checks the first `limit` records of each of `trees`, and if they are all, the free list."""
    with (
        file.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
        closing(TreeCheck(content, meta, is_1_0)) as check,
    ):
        for tree in trees:
            check.check(tree, limit)
        if is_whole:
            check.check(meta.free)
    warnings = []
    if check.has_own_order:
        message = "Its keys have an order of their own, so misplaced records could go unseen."
        warnings.append(Notice("unverified", message))
    if is_whole and (leaked := meta.page_count - check.pages):
        message = f"{leaked:,} pages are neither in use nor free. No table lacks a record for it."
        warnings.append(Notice("leaked-pages", message))
    return warnings
