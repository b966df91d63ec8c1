"""The dictionaries in which msgpack-numpy, DeePMD and ASE store an array."""

import re
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype

from dbthroughput.records.sample import Undecodable

_NAMES = {
    key: name for name in ("nd", "type", "kind", "shape", "data") for key in (name, name.encode())
}
_TYPE = re.compile(r"[<>|=]?[biufcSUmM]\d+(\[\w+\])?|(u?int|float|complex|str|bytes)\d+|bool")


def array_in(dictionary: dict[Any, Any]) -> Any:
    """Returns None if it is an ordinary dictionary."""
    try:
        if "__ndarray__" in dictionary:
            return _from_values(dictionary["__ndarray__"])
        if not dictionary.keys() <= _NAMES.keys():
            return None
        return _from_bytes(**{_NAMES[key]: item for key, item in dictionary.items()})
    except (TypeError, ValueError, OverflowError) as error:
        raise Undecodable(f"an array in it is damaged ({str(error)[:100]})") from None


def _from_values(form: Any) -> Any:
    """ASE writes the shape, the type and the numbers, with two for each complex one."""
    if not (isinstance(form, list) and len(form) == 3 and isinstance(form[2], list)):
        return None
    shape, name, values = form
    # numpy cannot read back the names that it gives to types of text, such as str64.
    is_text = name == "object" or str(name).startswith(("str", "bytes"))
    dtype = None if is_text else np.dtype(str(name))
    if dtype is not None and dtype.kind == "c":
        return np.array(values, f"f{dtype.itemsize // 2}").view(dtype).reshape(shape)
    if dtype is not None and dtype.kind not in "biuf":
        return None
    return np.array(values, dtype).reshape(shape)


def _from_bytes(
    data: Any, type: Any = None, shape: Any = -1, nd: Any = None, kind: Any = None
) -> Any:
    if not isinstance(data, bytes):
        return None
    if kind in (b"O", "O"):
        raise Undecodable("an array in it holds pickled objects, which are never loaded")
    if kind in (b"V", "V"):
        dtype = descr_to_dtype(_with_tuples(type))
    elif not isinstance(type, str | bytes) or (dtype := _plain_type(type)) is None:
        return None
    array = np.frombuffer(data, dtype).reshape(shape)
    return array[0] if nd is False and len(array) == 1 else array


@lru_cache(maxsize=64)
def _plain_type(name: str | bytes) -> Any:
    text = name if isinstance(name, str) else name.decode("latin-1")
    return np.dtype(text) if _TYPE.fullmatch(text) else None


def _with_tuples(fields: Any) -> Any:
    """msgpack has made a list of each field's tuple."""
    if not isinstance(fields, list):
        return fields
    return [(name, _with_tuples(inner), *map(tuple, shape)) for name, inner, *shape in fields]
