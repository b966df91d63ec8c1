"""Finds an LMDB's named databases, which are records of the main one, without scanning it all.

The binding's own listing tries every key of the main database: minutes on a large one, and a
warm cache afterwards.
"""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.lmdb.pages import DUPSORT, Meta, PageFile, Tree, damage_at, parse_tree

_BIG_VALUE, _TABLE_NODE = 0x01, 0x02
_TABLE_RECORD_SIZE = 48
_TABLE_SIZE_FIELD = struct.pack("=I", _TABLE_RECORD_SIZE)
_TABLE_NODE_START = _TABLE_SIZE_FIELD + struct.pack("=H", _TABLE_NODE)
_META_PAGES = 2
_LEAVES_ALWAYS_SCANNED = 256
_LEAVES_SCANNED_UNTIMED = 1 << 18
_LIKELY_LEAVES_SCANNED = 4096
_START_OF_A_WORD = re.compile(rb"[^0-9\x00-\x1f\x7f-\xff]*[0-9]?")


def named_tables(file: PageFile, meta: Meta, is_untimed: bool) -> dict[bytes, Tree]:
    """Returns them by their keys in the main database, which in the 1.0 format end in NUL.

    A table with records shows by its pages. An empty one has none, so in a large main database we
    look for it only where a word would stand. The cursors still know its record from data.
    """
    if meta.main.flags & DUPSORT:
        return {}
    is_small, spare_pages = meta.main.leaf_pages <= _LEAVES_ALWAYS_SCANNED, _spare_pages(file, meta)
    leaves = file.leaves(meta, meta.main)
    if not (
        is_small or spare_pages or (is_untimed and meta.main.leaf_pages <= _LEAVES_SCANNED_UNTIMED)
    ):
        leaves = islice(
            _leaves_for_words(file, meta, meta.main.root, meta.main.depth), _LIKELY_LEAVES_SCANNED
        )
    tables, lookalikes = {}, []
    # Parsing a leaf is slow. Look more widely only where a damaged table could be hiding.
    sign = _TABLE_NODE_START if not spare_pages else b"" if is_small else _TABLE_SIZE_FIELD
    for offset, leaf in leaves:
        if sign not in leaf:
            continue
        for node in file.nodes(offset, leaf):
            has_the_size = len(node.value) == _TABLE_RECORD_SIZE
            if node.flags == _TABLE_NODE and has_the_size:
                tables[node.key] = parse_tree(node.value)
            elif node.flags > _BIG_VALUE:
                raise damage_at(offset)
            elif has_the_size and _could_be_a_table(tree := parse_tree(node.value), meta):
                lookalikes.append((offset, tree))
    # With its flag lost, a table is a plain record, and only its pages are left to tell of it.
    unowned = spare_pages - sum(tree.pages for tree in tables.values())
    roots = {tree.root for tree in tables.values()}
    for offset, tree in lookalikes:
        if tree.pages <= unowned and tree.root not in roots:
            raise damage_at(offset)
    return tables


def _leaves_for_words(
    file: PageFile, meta: Meta, number: int, depth: int, low: bytes = b"", high: bytes = b""
) -> Iterator[tuple[int, bytes]]:
    """Passes over each subtree whose keys all start with one number, or with the same raw bytes."""
    if depth <= 1:
        yield file.page(meta, number)
        return
    bounds = pairwise([low, *file.keys_in(meta, number)[1:], high])
    for child, (first, last) in zip(file.children(*file.page(meta, number)), bounds, strict=True):
        shared = os.path.commonprefix([first, last]) or b""  # noqa: RUF071
        if _START_OF_A_WORD.fullmatch(shared) and not shared.isdigit():
            yield from _leaves_for_words(file, meta, child, depth - 1, first, last)


def _could_be_a_table(tree: Tree, meta: Meta) -> bool:
    has_its_levels = 0 < tree.depth <= tree.branch_pages + 1 and 0 < tree.leaf_pages <= tree.entries
    return has_its_levels and _META_PAGES <= tree.root < meta.page_count


def _spare_pages(file: PageFile, meta: Meta) -> int:
    """Counts the pages that are left for tables."""
    owned = _META_PAGES + meta.free.pages + meta.main.pages
    with suppress(Fault):  # records can be read without the free tree
        owned += file.count_free_pages(meta)
    return meta.page_count - owned
