"""Makes columns of values that are dictionaries, and such values of those columns again.

The copy keeps a `Form` among its attributes, which says how the values were built.
"""

import json
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.faults import Fault, name_of_key
from dbthroughput.backends.rows.arrays import ArrayFields
from dbthroughput.backends.rows.columns import Column, column_of, conformed, merged, objects
from dbthroughput.records import codecs
from dbthroughput.records.recognition import recognize
from dbthroughput.records.sample import Undecodable

KEY_FIELD = "__key__"

_CODECS = {"pickle": "pickle", "msgpack": "msgpack", "JSON": "json"}  # by the kind of value
_MOST_FIELDS = 10_000


class Leaf(Struct, frozen=True):
    path: tuple[str, ...]  # the keys that lead to it
    kind: Literal["plain", "tuple", "array", "scalar"]
    dtype: str = ""


class Form(Struct, frozen=True):
    codec: str
    protocol: int  # of a pickle
    leaves: dict[str, Leaf]  # by their columns
    bookkeeping: tuple[tuple[bytes, bytes], ...] = ()  # the records that are no samples


def codec_of(value: bytes) -> str | None:
    """Returns its codec, if it is a dictionary with named fields."""
    found = recognize(value)
    is_named = found.fields and found.fields[0].name[:1] not in ("", "[")
    return _CODECS.get(found.kind) if is_named else None


class Samples:
    """`learn` sees all the records, and raises if columns would lose something of one."""

    def __init__(self, first: bytes, codec: str, has_keys: bool, are_lines: bool) -> None:
        """In JSON Lines, an absent field counts as null, and 1 and 1.0 as one number."""
        from dbthroughput.backends.rows.arrow import arrow

        self._arrow, self._codec, self._has_keys = arrow, codec, has_keys
        self._are_lines = are_lines
        self._protocol = first[1] if codec == "pickle" and first[0] == 0x80 else 4
        self._leaves: dict[str, Leaf] = {}
        self._arrays: dict[str, Column] = {}
        self._types: dict[str, Any] = {}  # of the other columns

    def form(self, bookkeeping: Sequence[Record]) -> str:
        form = Form(self._codec, self._protocol, self._leaves, tuple(bookkeeping))
        return msgspec.json.encode(form).decode()

    def learn(self, records: Sequence[Record]) -> None:
        for name, cells in self._cells_of(records, is_learning=True).items():
            if name in self._leaves and self._leaves[name].dtype:
                found = [column_of(name, objects(cells)), *filter(None, [self._arrays.get(name)])]
                self._arrays[name] = merged(name, found)
            else:
                self._learn_plain(name, cells)

    def record_batch(self, records: Sequence[Record]) -> Any:
        from dbthroughput.backends.rows.casts import column_from

        columns = {
            name: column_from(name, conformed(objects(cells), column), column)
            if (column := self._arrays.get(name))
            else self._arrow.array(cells, self._types[name])
            for name, cells in self._cells_of(records, is_learning=False).items()
        }
        return self._arrow.record_batch(list(columns.values()), list(columns))

    def _learn_plain(self, name: str, cells: list[Any]) -> None:
        arrow = self._arrow
        try:
            array = arrow.array(cells)
            old = self._types.get(name, array.type)
            schemas = [arrow.schema([(name, kind)]) for kind in (old, array.type)]
            self._types[name] = arrow.unify_schemas(schemas, promote_options="permissive").types[0]
        except (arrow.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise Fault(f"the field {name!r} has no one type ({str(error)[:100]})") from None
        # pyarrow makes one type of a mixture, both within a batch and between two.
        is_kept = name == KEY_FIELD or self._are_lines or _fits(old, array.type)
        back = array.to_pylist()
        if not (is_kept and (repr(back) == repr(cells) or _is_same(cells, back, self._are_lines))):
            raise Fault(f"the field {name!r} mixes types, and would not come back as it is")

    def _cells_of(self, records: Sequence[Record], is_learning: bool) -> dict[str, list[Any]]:
        rows = [self._flattened(key, value, is_learning) for key, value in records]
        cells: dict[str, list[Any]] = {
            name: [row.get(name) for row in rows] for name in self._leaves
        }
        if self._has_keys:
            keys = [key for key, _ in records]
            are_text = all(map(_is_text, keys)) and str(self._types.get(KEY_FIELD)) != "binary"
            cells[KEY_FIELD] = [key.decode() for key in keys] if are_text else keys
        return cells

    def _flattened(self, key: bytes, value: bytes, is_learning: bool) -> dict[str, Any]:
        try:
            codec: Any = codecs.load(self._codec)
            sample = codec.parse(value) if self._codec == "json" else codec.load(value)
        except Undecodable as error:
            raise Fault(f"the record {name_of_key(key)} is not plain data ({error})") from None
        if not (isinstance(sample, dict) and all(isinstance(name, str) for name in sample)):
            raise Fault(f"the record {name_of_key(key)} is no dictionary with named fields")
        found = list(_leaves_in(sample))
        leaves = {"/".join(leaf.path): leaf for leaf, _ in found}
        if is_learning:
            if self._are_lines or not self._leaves:
                self._leaves |= leaves
            elif leaves != self._leaves:
                raise Fault(
                    f"the record {name_of_key(key)} has other fields or types than the first"
                )
            if len(leaves) < len(found) or KEY_FIELD in leaves or len(self._leaves) > _MOST_FIELDS:
                raise Fault(
                    f"the record {name_of_key(key)} has too many fields, or two of one name"
                )
        return dict(zip(leaves, (cell for _, cell in found), strict=True))


def _fits(one: Any, other: Any) -> bool:
    """Whether two types of Arrow's are the same, wherever neither has seen only nulls."""
    if "null" in (str(one), str(other)) or one == other:
        return True
    members = [
        {kind.field(n).name: kind.field(n).type for n in range(kind.num_fields)}
        for kind in (one, other)
    ]
    is_alike = one.id == other.id and members[0] and members[0].keys() == members[1].keys()
    return bool(is_alike) and all(_fits(kind, members[1][x]) for x, kind in members[0].items())


def _is_same(cell: Any, back: Any, is_json: bool) -> bool:
    """Unlike ==, it tells 1 from 1.0 and True."""
    if isinstance(cell, dict) and isinstance(back, dict):
        has_the_keys = cell.keys() <= back.keys() if is_json else cell.keys() == back.keys()
        return has_the_keys and all(_is_same(x, back[name], is_json) for name, x in cell.items())
    if type(cell) is type(back) is list:
        return all(_is_same(x, y, is_json) for x, y in zip(cell, back, strict=True))
    is_a_number = is_json and type(cell) is int and type(back) is float
    return cell == back if is_a_number else repr(cell) == repr(back)


def _is_text(key: bytes) -> bool:
    return key.isascii() and b"\0" not in key


def _leaves_in(
    sample: Mapping[str, Any], above: tuple[str, ...] = ()
) -> Iterator[tuple[Leaf, Any]]:
    """A dictionary stays one cell unless it holds arrays."""
    for name, cell in sample.items():
        path = (*above, name)
        if isinstance(cell, np.ndarray | np.generic):
            if cell.dtype.kind not in "biufSUmM":
                raise Fault(f"the field {name!r} has the type {cell.dtype}")
            dtype = cell.dtype.kind if cell.dtype.kind in "SU" else cell.dtype.str
            yield Leaf(path, "array" if isinstance(cell, np.ndarray) else "scalar", dtype), cell
        elif _holds_arrays(cell):
            if not (isinstance(cell, dict) and all(isinstance(inner, str) for inner in cell)):
                raise Fault(f"the field {name!r} has arrays that no name leads to")
            yield from _leaves_in(cell, path)
        else:
            yield (
                (Leaf(path, "tuple"), list(cell))
                if type(cell) is tuple
                else (Leaf(path, "plain"), cell)
            )


def _holds_arrays(cell: Any) -> bool:
    if isinstance(cell, dict):
        return any(map(_holds_arrays, cell.values()))
    if isinstance(cell, list | tuple):
        return not set(map(type, cell)) <= {int, float, str} and any(map(_holds_arrays, cell))
    return isinstance(cell, np.ndarray | np.generic)


def restored(records: Iterable[Record], form_text: str, is_whole: bool) -> Iterator[Record]:
    """Takes packed rows. Only a copy of them all gets the bookkeeping, which counts them."""
    form, unpacking = msgspec.json.decode(form_text, type=Form), codecs.load("msgpack")
    for key, value in records:
        row: Any = unpacking.load(value)
        sample: dict[str, Any] = {}
        for name, leaf in form.leaves.items():
            holder = sample
            for step in leaf.path[:-1]:
                holder = holder.setdefault(step, {})
            holder[leaf.path[-1]] = _as_it_was(_cell_in(row, name), leaf)
        own = row.get(KEY_FIELD, key)
        yield own.encode() if isinstance(own, str) else own, _packed(sample, form)
    yield from form.bookkeeping if is_whole else ()


def _cell_in(row: Mapping[str, Any], name: str) -> Any:
    """A format of arrays has a field for each member of a struct."""
    if name in row:
        return row[name]
    inside = {x.removeprefix(f"{name}/"): y for x, y in row.items() if x.startswith(f"{name}/")}
    return {x: _cell_in(inside, x) for x in dict.fromkeys(y.partition("/")[0] for y in inside)}


def _as_it_was(cell: Any, leaf: Leaf) -> Any:
    if leaf.dtype:
        array = np.array(cell, leaf.dtype)
        return array if leaf.kind == "array" else array[()]
    return tuple(_plain(cell)) if leaf.kind == "tuple" else _plain(cell)


def _plain(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {name: _plain(inner) for name, inner in cell.items()}
    if isinstance(cell, list):
        return list(map(_plain, cell))
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def _packed(sample: dict[str, Any], form: Form) -> bytes:
    if form.codec == "pickle":
        return pickle.dumps(sample, form.protocol)
    return json.dumps(sample).encode() if form.codec == "json" else bytes(ArrayFields(sample))
