"""Makes a batch of samples: fields of one shape are stacked, and ragged ones stay lists."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from dbthroughput.records import images
from dbthroughput.records.descriptors import describe
from dbthroughput.records.places import as_numbers, first_array, holds_fields
from dbthroughput.records.sample import Array, BadRecord, Place, Sample, Undecodable

_ONE_KIND = "select one kind with --prefix, --exclude or --table, or give --batch-size 1"


class FirstArrays:
    """The first image or array of each sample in a batch."""

    def __init__(self, samples: Sequence[Sample], are_resized: bool) -> None:
        self._are_resized = are_resized
        self._found = []
        for index, sample in enumerate(samples):
            try:
                self._found.append(first_array(sample))
            except Undecodable as error:
                raise BadRecord(index, f"does not fit: {error}") from None
        if are_resized and len({array.shape for _, array, _ in self._found}) > 1:
            self._found = [(at, *images.as_rgb(array, layout)) for at, array, layout in self._found]
        self.place, _, self.layout = self._found[0]

    def misfit(self) -> BadRecord | None:
        """Returns what keeps them from being stacked."""
        forms = [(place, a.shape, a.dtype.name, layout) for place, a, layout in self._found]
        for index, form in enumerate(forms):
            if form != forms[0]:
                return BadRecord(index, self._difference(form, forms[0]))
        return None

    def stacked(self) -> Array:
        return _stacked([array for _, array, _ in self._found])

    def _difference(self, *forms: tuple[Place, tuple[int, ...], str, str]) -> str:
        own, first = (describe(name, shape, layout) for _, shape, name, layout in forms)
        if own == first:
            return f"has its first array in another field than its batch began with; {_ONE_KIND}"
        could_resize = not self._are_resized and self.layout != "flat"
        resize = "bring images to one size with --resize HxW, " if could_resize else ""
        problem = f"is {own}, but its batch began with {first}, and --to needs one shape"
        return f"{problem}; {resize}{_ONE_KIND}"


def collate(contents: Sequence[Any], ready: tuple[Place, Array] | None = None) -> Sequence[Any]:
    """Returns a consumer's arguments. `ready` is a field that has been stacked already."""
    if all(isinstance(content, dict) for content in contents):
        return [_by_key(contents, ready)]
    if all(map(holds_fields, contents)) and len(set(map(len, contents))) == 1:
        return _by_index(contents, ready)
    return [_field(contents, ready)]


def _field(values: Sequence[Any], ready: tuple[Place, Array] | None) -> Any:
    if ready and not ready[0]:
        return ready[1]
    first, kinds = values[0], set(map(type, values))
    if kinds == {np.ndarray}:
        is_alike = len({(array.shape, array.dtype) for array in values}) == 1
        return _stacked(values) if is_alike else list(map(_owned, values))
    if all(issubclass(kind, dict) for kind in kinds):
        if ready or all(other.keys() == first.keys() for other in values):
            return _by_key(values, ready)
    elif not ready and (numbers := as_numbers(values)) is not None:
        return numbers
    elif all(issubclass(kind, list | tuple) for kind in kinds):
        lengths = list(map(len, values))
        if len(set(lengths)) == 1 and (ready or _is_a_record(first)):
            fields = _by_index(values, ready)
            return tuple(fields) if isinstance(first, tuple) else fields
        if ready:
            index = next(index for index, length in enumerate(lengths) if length != lengths[0])
            problem = f"has {lengths[index]} items where its batch began with {lengths[0]}"
            raise BadRecord(index, f"{problem}; {_ONE_KIND}")
    elif ready:
        index = next(index for index, value in enumerate(values) if type(value) is not type(first))
        raise BadRecord(index, f"is built otherwise than the first of its batch; {_ONE_KIND}")
    return list(map(_owned, values))


def _is_a_record(value: Sequence[Any]) -> bool:
    """Its items are fields. A list of words, or of anything else alike, is one field."""
    kinds = {float if kind is int else kind for kind in map(type, value)}
    return isinstance(value, tuple) or np.ndarray in kinds or len(kinds) > 1


def _by_key(values: Sequence[dict[Any, Any]], ready: tuple[Place, Array] | None) -> dict[Any, Any]:
    """A field that some lack is a list, with None for those."""
    return {
        key: _field([value.get(key) for value in values], _under(key, ready))
        for key in dict.fromkeys(chain.from_iterable(values))
    }


def _by_index(values: Sequence[Sequence[Any]], ready: tuple[Place, Array] | None) -> list[Any]:
    columns = enumerate(zip(*values, strict=True))
    return [_field(column, _under(index, ready)) for index, column in columns]


def _under(key: object, ready: tuple[Place, Array] | None) -> tuple[Place, Array] | None:
    return (ready[0][1:], ready[1]) if ready and ready[0][:1] == (key,) else None


def _stacked(arrays: Sequence[Array]) -> Array:
    # A list, since numpy takes a tuple for one record of a structured type.
    return np.array(list(arrays), arrays[0].dtype.newbyteorder("="), order="C")


def _owned(value: Any) -> Any:
    """Copies an array that is a view of a record, or that PyTorch could not take as it is."""
    if type(value) is not np.ndarray or (value.flags.carray and value.dtype.isnative):
        return value
    return np.array(value, value.dtype.newbyteorder("="), order="C")
