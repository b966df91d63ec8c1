"""Finds an LMDB's named databases, which are records of the main one, without scanning it all.

The binding's own listing tries every key of the main database: minutes on a large one, and a
warm cache afterwards.
"""

import struct
from contextlib import suppress

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.lmdb.pages import DUPSORT, Meta, PageFile, Tree, parse_tree

_TABLE_NODE = 0x02
_TABLE_RECORD_SIZE = 48
_TABLE_NODE_START = struct.pack("=IH", _TABLE_RECORD_SIZE, _TABLE_NODE)
_META_PAGES = 2
_LEAVES_ALWAYS_SCANNED = 256


def named_tables(file: PageFile, meta: Meta) -> dict[bytes, Tree]:
    """By key in the main database, which in the 1.0 format is the name and a NUL.

    Beside a large main database, tables go unlisted if all of them are empty; the cursors
    still know their records from data.
    """
    if meta.main.flags & DUPSORT:
        return {}
    if meta.main.leaf_pages > _LEAVES_ALWAYS_SCANNED and _no_page_is_left_for_tables(file, meta):
        return {}
    return {
        node.key: parse_tree(node.value)
        for offset, leaf in file.leaves(meta, meta.main)
        if _TABLE_NODE_START in leaf
        for node in file.nodes(offset, leaf)
        if node.flags == _TABLE_NODE and len(node.value) == _TABLE_RECORD_SIZE
    }


def _no_page_is_left_for_tables(file: PageFile, meta: Meta) -> bool:
    with suppress(Fault):  # records can be read without the free tree
        free_pages = file.count_free_pages(meta)
        return _META_PAGES + meta.free.pages + free_pages + meta.main.pages == meta.page_count
    return False
