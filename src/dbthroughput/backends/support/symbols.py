"""Reaches an engine's C functions inside the library that its Python binding has loaded."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from dbthroughput.backends.faults import Fault

Signature = tuple[Any, Sequence[Any]]  # result type, argument types


class CFunctions:
    """The functions in `signatures`, under the first of `prefixes` that has them all.

    They come from the binding's extension module, or a library that it links, so both engines
    run the same build of the database.
    """

    def __init__(
        self,
        extension: ModuleType | None,
        prefixes: Sequence[str],
        signatures: Mapping[str, Signature],
    ) -> None:
        if extension is None:
            raise Fault("the binding runs without its C extension module")
        library = ctypes.CDLL(extension.__file__)
        for prefix in prefixes:
            if all(hasattr(library, prefix + name) for name in signatures):
                break
        else:
            raise Fault(f"{extension.__name__} does not export {prefixes[-1]}* functions")
        self._functions = {name: library[prefix + name] for name in signatures}
        for name, function in self._functions.items():
            function.restype, function.argtypes = signatures[name]

    def __getattr__(self, name: str) -> Any:
        return self._functions[name]

    def address(self, name: str) -> int:
        return ctypes.cast(self._functions[name], ctypes.c_void_p).value or 0


def obstacle_to(load: Callable[[], CFunctions]) -> str | None:
    try:
        load()
    except Fault as missing:
        return str(missing)
    return None
