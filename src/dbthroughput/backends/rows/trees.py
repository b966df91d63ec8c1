"""Finds what a record is in a tree of arrays, as HDF5, Zarr and .npz files are.

A node is a library's array, which has a `shape`, or a group, which maps names to nodes.
"""

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from dbthroughput import notices
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.rows.arrays import BARE, Array, ArrayBatch, ArrayTable
from dbthroughput.backends.rows.batch import KEY, VALUE, Batch
from dbthroughput.backends.rows.columns import objects
from dbthroughput.backends.rows.table import (
    Attributes,
    Finder,
    RowDatabase,
    RowTable,
    choose_columns,
    wants_values,
)
from dbthroughput.backends.table import DEFAULT_TABLE, UnindexedTable

SPLIT = re.compile(r"train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval(uation)?", re.IGNORECASE)

_MANY, _WITNESSES = 16, 4  # so many members that are alike must be samples
_MOST_ARRAYS, _MOST_LEVELS, _MOST_CHOICES = 10_000, 32, 5


def is_array(node: Any) -> bool:
    return hasattr(type(node), "shape")  # h5py would read it


class TreeDatabase(RowDatabase):
    is_one_sample = False
    _scalars: Sequence[str] = ()

    @abstractmethod
    def array_of(self, node: Any) -> Array: ...

    def names_in(self, group: Any) -> list[str]:
        return list(group)

    def whole(self, node: Any) -> Any:
        """Reads an array that is a field of one sample."""
        return node[()]

    def attributes_of(self, node: Any) -> Mapping[str, Any]:
        return dict(getattr(node, "attrs", {}))

    def reopened(self) -> AbstractContextManager[Any]:
        """Gives the root anew, as a loader does for a file that is one sample."""
        return nullcontext(self.root)

    def find_tables(self, root: Any) -> None:
        self.root = root
        self._record = self.options.get("record", "auto")
        group = self._chosen_in(root)
        names = [] if is_array(group) or self._record != "auto" else self.names_in(group)
        if names and all(SPLIT.fullmatch(name) and not is_array(group[name]) for name in names):
            self.tables = {name: self._table_of(group[name]) for name in names}
        else:
            self.tables = {DEFAULT_TABLE: self._table_of(group)}

    def names_left_out(self) -> Iterator[bytes]:
        return map(os.fsencode, self._scalars)

    def nodes_in(self, node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
        """Gives it and all below it, each under its path."""
        yield path, node
        if path.count("/") > _MOST_LEVELS:
            raise Fault(f"its groups lie over {_MOST_LEVELS} deep, or a link leads in a circle")
        for name in () if is_array(node) else self.names_in(node):
            yield from self.nodes_in(node[name], f"{path}/{name}" if path else name)

    def _chosen_in(self, root: Any) -> Any:
        if not (path := self.options.get("group", "").strip("/")):
            return root
        if is_array(root) or path not in root:
            raise Fault(f"it has no group or array {path!r}")
        return root[path]

    def _table_of(self, group: Any) -> RowTable:
        if self._record == "file":
            return self._file_as_sample()
        if is_array(group):
            return self._rows(group, {self.options.get("group", "").strip("/") or BARE: group})
        holder = group
        while len(names := self.names_in(holder)) == 1 and self._holds_groups(holder[names[0]]):
            holder = holder[names[0]]
        if self._record == "group" or (self._record == "auto" and self._are_samples(holder, names)):
            return _Samples(
                self, list(map(os.fsencode, names)), lambda n: nullcontext(holder[names[n]])
            )
        return self._rows(group, self._arrays_in(group))

    def _holds_groups(self, node: Any) -> bool:
        """Whether it could be where the samples are, and not a sample itself."""
        if is_array(node):
            return False
        names = self.names_in(node)
        return len(names) >= _MANY or any(not is_array(node[name]) for name in names)

    def _arrays_in(self, group: Any) -> dict[str, Any]:
        chosen = (self.options["column"] or self.options["columns"]).split(",")
        if all(name and name in group and is_array(group[name]) for name in chosen):
            return {name: group[name] for name in chosen}
        found = ((path, node) for path, node in self.nodes_in(group) if is_array(node))
        if len(arrays := dict(islice(found, _MOST_ARRAYS + 1))) > _MOST_ARRAYS:
            raise self._ask(f"it has over {_MOST_ARRAYS:,} arrays", self._groups_to_choose(group))
        return arrays

    def _are_samples(self, group: Any, names: Sequence[str]) -> bool:
        if len(names) < 2 or "record" not in self.options:
            return False
        members = [group[name] for name in names[:_WITNESSES]]
        forms = {None if is_array(x) else tuple(sorted(self.names_in(x))) for x in members}
        are_numbered = len({re.sub(r"\d+", "0", name) for name in names}) == 1
        if len(forms) > 1 and not (are_numbered and len(names) >= _MANY):
            return False
        has_groups = None not in forms
        if not (has_groups or are_numbered) or self._names_arrays(group):
            return False
        nodes = (node for member in members for _, node in self.nodes_in(member))
        lengths = {node.shape[:1] if node.shape else () for node in nodes if is_array(node)}
        could_be_rows = len(lengths) == 1 and () not in lengths
        if not could_be_rows or (has_groups and len(names) >= _MANY):
            return has_groups or len(names) >= _MANY
        if are_numbered:
            choices = {f"each of its {len(names):,} members": "record=group"}
            raise self._ask(
                "its members may be samples or fields", choices | {"rows": "record=row"}
            )
        return False

    def _names_arrays(self, group: Any) -> bool:
        """Whether the user's columns are arrays here, and not fields of each member."""
        first = (self.options["column"] or self.options["columns"]).split(",")[0]
        return bool(first) and first in group

    def _rows(self, group: Any, nodes: dict[str, Any]) -> RowTable:
        with_rows = [name for name, node in nodes.items() if node.shape]
        kind, names = self.choose_columns(with_rows)
        by_length: dict[int, list[str]] = {}
        for name in names:
            by_length.setdefault(nodes[name].shape[0], []).append(name)
        is_chosen = bool(self.options["column"] or self.options["columns"])
        may_be_a_sample = self.options.get("record") == "auto" and not (self.is_alone or is_chosen)
        if may_be_a_sample and len(by_length) == len(names) > 1:
            self.warn(notices.FILES_AS_SAMPLES)
            return self._file_as_sample()
        as_a_file = {"each file as one record": "record=file"} if "record" in self.options else {}
        if len(by_length) > 1:
            choices = {
                f"{length:,} rows": f"columns={','.join(own)}"
                for length, own in islice(by_length.items(), _MOST_CHOICES)
            }
            choices = self._groups_to_choose(group) or choices
            raise self._ask("its arrays differ in length", choices | as_a_file)
        # A label for each row shows that a file is a shard.
        if may_be_a_sample and not is_array(group) and all(nodes[x].shape[1:] for x in names):
            choices = {"the rows of each": "record=row"} | as_a_file
            raise self._ask("its files may be samples or shards", choices)
        if not is_chosen:
            self._scalars = [*self._scalars, *(name for name in nodes if name not in with_rows)]
        arrays = {name: self.array_of(nodes[name]) for name in names}
        if wants_values(self.options) and sorted(with_rows) == [KEY, VALUE]:
            both = {name: self.array_of(nodes[name]) for name in (KEY, VALUE)}
            if all(array.holds_bytes for array in both.values()):
                return ArrayTable(both, "keyed")
        table = _Rows(arrays, kind)
        table.find_attributes = lambda: self._attributes(group, nodes, names)
        return table

    def _attributes(self, group: Any, nodes: Mapping[str, Any], names: Sequence[str]) -> Attributes:
        above = {name[: slash.start()] for name in names for slash in re.finditer("/", name)}
        owners = {name: nodes[name] for name in names}
        if not is_array(group):
            owners |= {"": group} | {path: group[path] for path in sorted(above)}
        if group is not self.root:
            owners["/"] = self.root
        return {path: dict(own) for path, x in owners.items() if (own := self.attributes_of(x))}

    def _groups_to_choose(self, group: Any) -> dict[str, str]:
        inside = self.options.get("group", "").strip("/")
        return {
            f"the members of {name}": f"group={inside}{'/' * bool(inside)}{name}"
            for name in self.names_in(group)[:_MOST_CHOICES]
            if not is_array(node := group[name]) and len(self.names_in(node)) >= _MANY
        }

    def _file_as_sample(self) -> RowTable:
        self.is_one_sample, keys = True, [os.fsencode(self.path.name)]
        return _Samples(self, keys, lambda position: self.reopened(), self._chosen_in)

    def _ask(self, doubt: str, choices: Mapping[str, str]) -> Fault:
        choices = choices or {"each member as one record": "record=group"}
        return self.ask(doubt, {meaning: ["--option", x] for meaning, x in choices.items()})


class _Rows(ArrayTable):
    find_attributes: Callable[[], Attributes]

    def attributes(self) -> Attributes:
        return self.find_attributes()


class _Samples(RowTable):
    """Each is a node. Its arrays and attributes are its fields, and its name is its key."""

    why_no_prefetch = "a sample's place shows only once it has been opened"

    def __init__(
        self,
        database: TreeDatabase,
        keys: Sequence[bytes],
        opened: Callable[[int], AbstractContextManager[Any]],
        inside: Callable[[Any], Any] = lambda node: node,
    ) -> None:
        self._database, self._keys, self._opened, self._inside = database, keys, opened, inside
        self.count, self.names = len(keys), ()  # its samples may differ in their fields
        self.kind = "cell" if database.options["column"] else "row"
        self._is_chosen = bool(database.options["column"] or database.options["columns"])

    def batches(self, first: int) -> Iterator[Batch]:
        return map(self._sample, range(first, self.count))

    def finder(self) -> Finder:
        return lambda position: (self._sample(position), 0)

    def key_batches(self, first: int) -> Iterator[Batch]:
        return iter(
            [Batch(first, self.count - first, keys=self._keys[first:])] * (first < self.count)
        )

    def key_finder(self) -> Finder:
        return lambda position: (self._all_keys, position)

    def locators_of(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return UnindexedTable.locators_of(self, keys)

    @cached_property
    def _all_keys(self) -> Batch:
        return Batch(0, self.count, keys=self._keys)

    def _sample(self, position: int) -> Batch:
        database, nodes, cells = self._database, {}, {}
        with self._opened(position) as sample:
            for path, node in database.nodes_in(self._inside(sample)):
                if is_array(node):
                    nodes[path or BARE] = node
                for name, value in database.attributes_of(node).items():
                    is_number = isinstance(value, int | float)
                    cells[f"{path}@{name}"] = np.asarray(value)[()] if is_number else value
            names = [*nodes, *cells]
            if self._is_chosen or not names:
                names = choose_columns(names, database.options)[1]
            row = {
                x: objects([database.whole(nodes[x]) if x in nodes else cells[x]]) for x in names
            }
        return ArrayBatch(position, row, self.kind, self._keys[position : position + 1])
