"""Samples an LMDB's tree, by following a bounded number of pages down each level."""

from itertools import pairwise

from dbthroughput.backends.inspecting import Strata
from dbthroughput.backends.lmdb.pages import DUPSORT, NOT_IN_BYTE_ORDER, Meta, PageFile, Tree

_PAGES_IN_A_LEVEL = 256
_PAGES_TO_BE_SURE_OF_ORDER = 4096  # in a level
_PAGES_OF_READAHEAD = 32


def strata_of(file: PageFile, meta: Meta, tree: Tree) -> Strata | None:
    """A stratum is a leaf page."""
    if tree.flags & (DUPSORT | NOT_IN_BYTE_ORDER):
        return None
    leaves = [
        list(file.nodes(*file.page(meta, number))) for number in _descend(file, meta, tree)[0]
    ]
    return Strata(
        tree.leaf_pages, [(nodes[0].key, nodes[-1].key + b"\0") for nodes in leaves if nodes]
    )


def scatter_of(file: PageFile, meta: Meta, tree: Tree) -> float | None:
    leaves, runs = _descend(file, meta, tree)
    if (
        tree.overflow_pages > tree.leaf_pages
    ):  # most of the data is in values with pages of their own
        by_leaf = (file.nodes(*file.page(meta, number)) for number in leaves)
        runs = [[node.page for node in nodes if node.page] for nodes in by_leaf]
    near = _PAGES_OF_READAHEAD + 4 * tree.overflow_pages / max(tree.entries, 1)
    jumps = [abs(second - first) > near for run in runs for first, second in pairwise(run)]
    return sum(jumps) / len(jumps) if jumps else None


def has_byte_order(file: PageFile, meta: Meta, tree: Tree, be_sure: bool) -> bool:
    """LMDB does not record a writer's own comparator, so look at the keys, or just the root's."""
    if tree.flags & NOT_IN_BYTE_ORDER or not tree.entries:
        return not tree.flags & NOT_IN_BYTE_ORDER
    numbers = [tree.root]
    for level in range(1, 1 + (tree.depth if be_sure else 1)):
        keys = [key for number in numbers for key in file.keys_in(meta, number) if key]
        if keys != sorted(keys):
            return False
        if be_sure and level < tree.depth:
            below = [each for x in numbers for each in file.children(*file.page(meta, x))]
            numbers = below[:: -(-len(below) // _PAGES_TO_BE_SURE_OF_ORDER) or 1]
    return True


def _descend(file: PageFile, meta: Meta, tree: Tree) -> tuple[list[int], list[list[int]]]:
    """Returns the numbers of some leaves, and of all the leaves under each of their parents."""
    numbers, siblings = [tree.root] if tree.entries else [], []
    for _ in range(tree.depth - 1):
        siblings = [file.children(*file.page(meta, number)) for number in numbers]
        below = [number for children in siblings for number in children]
        numbers = below[:: -(-len(below) // _PAGES_IN_A_LEVEL) or 1]
    return numbers, siblings
