"""Calls the function that makes a user's loader."""

import inspect
from collections.abc import Callable
from typing import Any

from dbthroughput.errors import Error, UsageError
from dbthroughput.measure.drivers.user_code import with_traceback
from dbthroughput.measure.kinds import typed_values
from dbthroughput.measure.workload import Workload


class LoaderFunction:
    def __init__(
        self, function: Callable[..., Any], workload: Workload, rank: int, ranks: int
    ) -> None:
        self._function, self._name, self._path = function, workload.loader, workload.path
        self._keywords = typed_values(workload.loader_arg)
        self.takes_rank = False
        try:
            signature = inspect.signature(function)
        except ValueError:  # some built-in functions have none
            return
        places = {"rank": rank, "world_size": ranks}
        self._keywords = {
            k: v for k, v in places.items() if k in signature.parameters
        } | self._keywords
        self.takes_rank = "rank" in signature.parameters
        try:
            signature.bind(self._path, **self._keywords)
        except TypeError as error:
            raise UsageError(
                f"--loader: {self._name} must take the path, and each --loader-arg NAME=VALUE "
                f"as a keyword ({error})"
            ) from None

    def __call__(self) -> Any:
        try:
            loader = self._function(self._path, **self._keywords)
        except (Exception, SystemExit) as error:
            raise with_traceback(Error, f"--loader: {self._name} failed", error) from None
        if not any(hasattr(type(loader), name) for name in ("__iter__", "__getitem__")):
            kind = "None" if loader is None else type(loader).__name__
            raise Error(f"--loader: {self._name} returned {kind}, which has no batches to iterate")
        return loader
